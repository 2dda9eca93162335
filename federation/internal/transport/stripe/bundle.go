// Package stripe spreads a link's frames over several connections.
//
// QUIC's congestion control takes every lost packet for a full queue, so random
// loss starves one connection. A Bundle adds connections while it has a backlog
// and sees no queue, and sheds them when it sees one. Frames of one class
// arrive in order, and no class waits for what another has lost. While a lossy
// path has room, the bundle has its packets sent twice, so that few are lost.
package stripe

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store/wake"
)

// Classes is how many independent orders a bundle keeps.
const Classes = 3

// Path is what a connection knows of its path, and has carried.
type Path struct {
	// LatestRTT is zero while the path has not been measured.
	LatestRTT, LeastRTT                       time.Duration
	WindowBytes                               int64
	SentBytes, ReceivedBytes                  int64
	SentPackets, ReceivedPackets, LostPackets int64
}

// Conn is one reliable stream in each direction, with congestion control of its own.
type Conn interface {
	io.ReadWriter
	Path() Path
}

// Extra is a connection that a bundle may close, which must make its reads and writes fail.
type Extra interface {
	Conn
	Close()
}

// Config joins a bundle to its link. The functions must not call the bundle.
type Config struct {
	// First is the link's own connection. The bundle lives as long as it does.
	First Conn
	// Dial makes a connection that the peer will Adopt under that number. It is nil at the end that was dialled.
	Dial func(ctx context.Context, number uint32) (Extra, error)
	// DialDirect is like Dial, for the direct connection. MayGoDirect says whether the link allows one; nil means never.
	DialDirect  func(ctx context.Context) (Extra, error)
	MayGoDirect func() bool
	// Settings gives the most connections, First included, and whether bytes cost money.
	Settings func() (limit int, metered bool)
	// Demand gives how much waits behind the frames that Send has had, and any cap on the link. It may be nil, and may wait for a lock.
	Demand func() (unsentBytes, capBitsPerSecond int64)
	// Doubler may be nil.
	Doubler Doubler
	// Deliver takes each frame, one call at a time. The frame is valid only during the call.
	Deliver func(frame []byte) error
	// NoteDue says that Note has something for the peer.
	NoteDue func()
	// Fail must end the bundle's context.
	Fail func(error)
}

// Bundle is one end of a link's connections. It has no timer, and only one goroutine, while it is idle.
type Bundle struct {
	ctx     context.Context
	config  Config
	running sync.WaitGroup
	room    wake.Signal // wakes Send

	mu      sync.Mutex
	closed  bool
	stripes []*stripe // First, then the others as they came.
	// What closed connections had carried.
	sentBytes, receivedBytes int64
	out                      outbound
	in                       inbound
	pool                     pool
	control                  controller
	doubling                 doubling
	direct                   direct
}

type stripe struct {
	conn    Conn
	number  uint32 // 0 for First
	chosen  bool   // to carry data
	writing bool
	buffer  []byte // belongs to whoever is writing
	dropped bool
	// freeAt is when its window will have carried all that it has been given.
	freeAt time.Time

	seen   Path      // at the last look
	busyAt time.Time // when it last carried data, either way
	// owing is when it was first given a chunk after it was last heard, or zero.
	owing time.Time
}

// New makes a bundle that lasts until ctx ends. Run must follow.
func New(ctx context.Context, config Config) *Bundle {
	return &Bundle{
		ctx: ctx, config: config, room: wake.NewSignal(),
		stripes: []*stripe{{conn: config.First, chosen: true}}, pool: pool{wants: 1},
	}
}

// Run receives until the link ends, and then closes every extra connection.
func (b *Bundle) Run() {
	b.config.Fail(b.receive(b.config.First, true))
	<-b.ctx.Done()
	b.mu.Lock()
	for len(b.stripes) > 1 {
		b.dropLocked(b.stripes[1])
	}
	b.dropDirectLocked(b.direct.stripe)
	b.closed = true
	b.mu.Unlock()
	b.running.Wait()
	if b.doubling.on {
		b.config.Doubler.DoubleUntil(time.Time{})
	}
}

func (b *Bundle) startLocked(work func()) {
	if !b.closed {
		b.running.Go(work)
	}
}

// Adopt takes over a connection to the same peer, or closes it if the link has enough.
func (b *Bundle) Adopt(number uint32, conn Extra) {
	if number == DirectNumber {
		b.adoptDirect(conn)
		return
	}
	limit, _ := b.config.Settings()
	b.mu.Lock()
	welcome := !b.closed && number != 0 && len(b.stripes) < limit && b.find(number) == nil
	if welcome {
		s := &stripe{conn: conn, number: number, seen: conn.Path(), busyAt: time.Now()}
		b.stripes = append(b.stripes, s)
		b.startLocked(func() {
			_ = b.receive(conn, false) // its chunks will be sent again
			b.mu.Lock()
			defer b.mu.Unlock()
			if !s.dropped {
				b.pool.pauseDials()
				b.dropLocked(s)
			}
		})
		b.choose(limit)
		b.dispatchLocked()
		b.wakeTenderLocked()
	}
	b.mu.Unlock()
	if !welcome {
		conn.Close()
	}
}

func (b *Bundle) find(number uint32) *stripe {
	if at := slices.IndexFunc(b.stripes, func(s *stripe) bool { return s.number == number }); at >= 0 {
		return b.stripes[at]
	}
	return nil
}

// dropLocked closes an extra connection, and gives what it may not have delivered to the others.
func (b *Bundle) dropLocked(s *stripe) {
	if s.dropped {
		return
	}
	s.dropped, s.chosen = true, false
	b.stripes = slices.DeleteFunc(b.stripes, func(other *stripe) bool { return other == s })
	path := s.conn.Path()
	b.sentBytes += path.SentBytes
	b.receivedBytes += path.ReceivedBytes
	b.startLocked(s.conn.(Extra).Close)
	b.out.recall(s)
	b.dispatchLocked()
}

// Stats describes a bundle.
type Stats struct {
	// Sending counts the connections that this end sends on, First included.
	Sending int
	// Direct is set while frames go by the direct connection instead.
	Direct bool
	// The bytes are those of the extra connections, and of packets sent a second time.
	SentBytes, ReceivedBytes int64
}

// Stats may be called at any time, also after the link has ended.
func (b *Bundle) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := Stats{Sending: 1, SentBytes: b.sentBytes, ReceivedBytes: b.receivedBytes}
	if b.config.Doubler != nil {
		stats.SentBytes += b.config.Doubler.SentBytes()
	}
	extras := b.stripes[1:]
	if stats.Direct = b.direct.stripe != nil; stats.Direct {
		extras = append(slices.Clip(extras), b.direct.stripe)
	}
	for _, s := range extras {
		if s.chosen {
			stats.Sending++
		}
		path := s.conn.Path()
		stats.SentBytes += path.SentBytes
		stats.ReceivedBytes += path.ReceivedBytes
	}
	return stats
}
