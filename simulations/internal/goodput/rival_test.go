package goodput

import (
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// No packet of Ferry's begins with these bytes.
const (
	rivalData byte = iota + 1
	rivalAck
)

const rivalPacketBytes = 1200

// sharedSocket lets a rival flow use a site's path, and so its queue.
type sharedSocket struct {
	net.PacketConn
	rival         atomic.Pointer[rival]
	receivedBytes atomic.Int64 // of the peer's rival
	peer          atomic.Pointer[net.Addr]
	// lose, if set, picks out packets of Ferry's to drop.
	lose atomic.Pointer[func(packet []byte) bool]
}

func (s *sharedSocket) SetReadBuffer(int) error  { return nil }
func (s *sharedSocket) SetWriteBuffer(int) error { return nil }

func (s *sharedSocket) ReadFrom(packet []byte) (int, net.Addr, error) {
	for {
		n, from, err := s.PacketConn.ReadFrom(packet)
		switch lose := s.lose.Load(); {
		case err != nil:
			return n, from, err
		case packet[0] == rivalData:
			s.receivedBytes.Add(int64(n))
			packet[0] = rivalAck
			_, _ = s.WriteTo(packet[:9], from)
		case packet[0] == rivalAck:
			s.rival.Load().acked(binary.BigEndian.Uint64(packet[1:]))
		case lose == nil || !(*lose)(packet[:n]):
			s.peer.CompareAndSwap(nil, &from)
			return n, from, nil
		}
	}
}

// rival is an endless flow under TCP Reno's rules: a packet more in each round trip, and half the window after a loss.
type rival struct {
	socket *sharedSocket

	mu                        sync.Mutex
	window, threshold         float64
	next, expected, recovered uint64
	heard                     time.Time
}

func (p *pair) compete(from *site) {
	r := &rival{socket: from.socket, window: 10, threshold: 1 << 20, heard: time.Now()}
	from.socket.rival.Store(r)
	p.running.Go(func() {
		for ; p.ctx.Err() == nil; time.Sleep(time.Second) {
			r.mu.Lock()
			if time.Since(r.heard) > time.Second {
				r.expected, r.window, r.threshold = r.next, 1, max(r.window/2, 2)
			}
			r.fill()
			r.mu.Unlock()
		}
	})
}

func (r *rival) acked(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case number < r.expected:
		return
	case r.expected < r.recovered:
	case number > r.expected:
		r.window = max(r.window/2, 2)
		r.threshold, r.recovered = r.window, r.next
	case r.window < r.threshold:
		r.window++
	default:
		r.window += 1 / r.window
	}
	r.expected, r.heard = number+1, time.Now()
	r.fill()
}

func (r *rival) fill() {
	packet := [rivalPacketBytes]byte{rivalData}
	for ; float64(r.next-r.expected) < r.window; r.next++ {
		binary.BigEndian.PutUint64(packet[1:], r.next)
		_, _ = r.socket.WriteTo(packet[:], *r.socket.peer.Load())
	}
}
