package replica

import (
	"bufio"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/wake"
)

const (
	bufferBytes = 32 << 10
	// writeStepBytes is how much must get through within one timeout.
	writeStepBytes = 256 << 10
	keepAliveTicks = deadTicks / 4
)

// incoming is a connection that a peer has made.
type incoming struct {
	conn net.Conn
	name string
}

// received is a peer's report, or a Raft message from one of its starts.
type received struct {
	from    string
	report  *report
	message *raftpb.Message
	boot    uint64
}

// network is a member's connections. Each carries frames one way only, from the replica that dialled it.
type network struct {
	m       *member
	ctx     context.Context
	running sync.WaitGroup
	serial  uint64 // of the last report; it belongs to the loop
}

func newNetwork(m *member) *network { return &network{m: m} }

func (n *network) start(ctx context.Context) {
	n.ctx = ctx
	n.running.Go(func() {
		for {
			select {
			case in := <-n.m.accepted:
				n.running.Go(func() { n.serve(in) })
			case <-ctx.Done():
				return
			}
		}
	})
}

// stream is a connection that fails when nothing moves for a while, and closes with its context.
type stream struct {
	net.Conn
	timeout time.Duration
	r       *bufio.Reader
	w       *bufio.Writer
	stop    func() bool
	// answerAt is when the next read is answered with a byte, which shows the sender that it is heard. It is zero for never.
	answerAt time.Time
}

func (n *network) newStream(ctx context.Context, conn net.Conn) *stream {
	s := &stream{Conn: conn, timeout: n.m.ticks(deadTicks), stop: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	s.r, s.w = bufio.NewReaderSize(s, bufferBytes), bufio.NewWriterSize(s, bufferBytes)
	return s
}

func (n *network) dial(ctx context.Context, name string) (*stream, error) {
	limited, cancel := context.WithTimeout(ctx, n.m.ticks(deadTicks))
	defer cancel()
	conn, err := n.m.config.Transport.Dial(limited, name)
	if err != nil {
		return nil, err
	}
	return n.newStream(ctx, conn), nil
}

func (s *stream) Read(data []byte) (int, error) {
	now := time.Now()
	if !s.answerAt.IsZero() && now.After(s.answerAt) {
		s.answerAt = now.Add(s.timeout / 8)
		if _, err := s.Write([]byte{0}); err != nil {
			return 0, err
		}
	}
	_ = s.SetReadDeadline(now.Add(s.timeout)) // the read reports a closed connection
	return s.Conn.Read(data)
}

func (s *stream) Write(data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += n {
		_ = s.SetWriteDeadline(time.Now().Add(s.timeout))
		n, err = s.Conn.Write(data[written:min(len(data), written+writeStepBytes)])
	}
	return written, err
}

func (s *stream) close() {
	s.stop()
	_ = s.Close() // whatever was lost is sent again
}

func (n *network) serve(in incoming) {
	s := n.newStream(n.ctx, in.conn)
	defer s.close()
	var boot uint64
	for {
		kind, payload, err := readFrame(s.r)
		if err != nil {
			return
		}
		item := received{from: in.name, boot: boot}
		switch kind {
		case frameReport:
			if item.report, err = readReport(payload); err == nil && boot == 0 {
				boot, s.answerAt = item.report.boot, time.Now()
			}
		case frameMessage:
			item.message, err = readMessage(payload)
		case frameCopy:
			n.m.serveCopy(n.ctx, s, payload)
			return
		case frameRead:
			err = n.m.serveRead(s, payload)
		}
		if err != nil {
			n.m.logger.Debug("closing a replica's connection", "name", in.name, "error", err)
			return
		}
		if item.report == nil && item.message == nil {
			continue
		}
		select {
		case n.m.inbox <- item:
		case <-n.ctx.Done():
			return
		}
	}
}

// link is the way to one peer. Entries have a connection of their own, so that heartbeats and votes pass them.
type link struct {
	control, entries sender
	latest           atomic.Pointer[[]byte] // report
	close            context.CancelFunc
}

// sender keeps one connection up, and writes to it.
type sender struct {
	messages chan *raftpb.Message
	reported wake.Signal
	retry    wake.Signal
	up       atomic.Bool
	abort    atomic.Pointer[context.CancelFunc] // ends the present try
}

func (n *network) connect(name string) *link {
	ctx, cancel := context.WithCancel(n.ctx)
	l := &link{close: cancel}
	for _, s := range []*sender{&l.control, &l.entries} {
		s.messages, s.reported, s.retry = make(chan *raftpb.Message, 2*maxInflight), wake.NewSignal(), wake.NewSignal()
		n.running.Go(func() { n.keepUp(ctx, name, l, s) })
	}
	return l
}

// send reports whether the message is on its way.
func (l *link) send(message *raftpb.Message) bool {
	s := &l.control
	if kind := message.GetType(); kind == raftpb.MsgApp || kind == raftpb.MsgSnap {
		s = &l.entries
	}
	if !s.up.Load() {
		return false
	}
	select {
	case s.messages <- message:
		return true
	default:
		return false
	}
}

func (l *link) report(encoded []byte) {
	if l.latest.Swap(&encoded) == nil {
		l.redial(false)
	}
	l.control.reported.Raise()
}

// redial tries again at once, since a dial that began while the peer was away may hang. With
// restarted, it also drops the connections that are up, which may lead to a process that is gone.
func (l *link) redial(restarted bool) {
	for _, s := range []*sender{&l.control, &l.entries} {
		if abort := s.abort.Load(); restarted || !s.up.Load() {
			if s.retry.Raise(); abort != nil {
				(*abort)()
			}
		}
	}
}

func (n *network) keepUp(ctx context.Context, name string, l *link, s *sender) {
	for pause := 1; ctx.Err() == nil; pause = min(2*pause, keepAliveTicks) {
		if l.latest.Load() != nil {
			try, abort := context.WithCancel(ctx)
			s.abort.Store(&abort)
			if conn, err := n.dial(try, name); err == nil {
				began := time.Now()
				if n.pump(l, s, conn); time.Since(began) > n.m.ticks(retryTicks) {
					pause = 1
				}
			}
			abort()
		}
		select {
		case <-time.After(n.m.ticks(pause)):
		case <-s.retry:
		case <-ctx.Done():
		}
	}
}

// pump writes until the connection fails or goes silent.
func (n *network) pump(l *link, s *sender, conn *stream) {
	silent := make(chan struct{})
	n.running.Go(func() {
		defer close(silent)
		defer conn.close()
		for _, err := conn.r.ReadByte(); err == nil; {
			_, err = conn.r.ReadByte()
		}
	})
	keepAlive := time.NewTicker(n.m.ticks(keepAliveTicks))
	s.up.Store(true)
	defer func() {
		keepAlive.Stop()
		conn.close()
		for s.up.Store(false); len(s.messages) > 0; {
			<-s.messages
		}
	}()
	for err := writeFrame(conn.w, frameReport, *l.latest.Load()); err == nil; {
		if len(s.messages) == 0 && conn.w.Flush() != nil {
			return
		}
		select {
		case message := <-s.messages:
			err = writeMessage(conn.w, message)
		case <-s.reported:
			err = writeFrame(conn.w, frameReport, *l.latest.Load())
		case <-keepAlive.C:
			err = writeFrame(conn.w, frameKeepAlive)
		case <-silent:
			return
		}
	}
}
