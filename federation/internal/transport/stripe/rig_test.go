package stripe

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	testRTT         = 100 * time.Millisecond
	testWindowBytes = 16 << 10
	testLimit       = 6
)

// lossyConn carries one window in a round trip, and loses a packet in a hundred.
type lossyConn struct {
	net.Conn
	sentBytes, heard atomic.Int64
	// A swallowing connection takes writes and delivers none.
	swallowing atomic.Bool
	// losingOne does so to the write under way alone.
	losingOne atomic.Bool
}

func (c *lossyConn) Write(data []byte) (int, error) {
	time.Sleep(testRTT * time.Duration(len(data)) / testWindowBytes)
	c.sentBytes.Add(int64(len(data)))
	if c.swallowing.Load() || c.losingOne.Swap(false) {
		return len(data), nil
	}
	c.heard.Add(1)
	return c.Conn.Write(data)
}

func (c *lossyConn) Close() { _ = c.Conn.Close() }

func (c *lossyConn) Path() Path {
	sent := c.sentBytes.Load()
	return Path{
		LatestRTT: testRTT, LeastRTT: testRTT, WindowBytes: testWindowBytes,
		SentBytes: sent, SentPackets: sent / 1200, LostPackets: sent / 120_000, ReceivedPackets: c.heard.Load(),
	}
}

func connect() (near, far *lossyConn) {
	a, b := net.Pipe()
	return &lossyConn{Conn: a}, &lossyConn{Conn: b}
}

// rig is two bundles, of which the near one dials and sends.
type rig struct {
	t         *testing.T
	near, far *Bundle
	sent      [Classes]uint64
	running   sync.WaitGroup

	mu        sync.Mutex
	extras    []*lossyConn // the near ends
	delivered [Classes]uint64
	gate      chan struct{} // deliveries wait until it is closed
}

func withRig(t *testing.T, test func(r *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		r := &rig{t: t, gate: make(chan struct{})}
		close(r.gate)
		nearFirst, farFirst := connect()
		nearDue, farDue := make(chan struct{}, 1), make(chan struct{}, 1)
		config := func(first Conn, due chan struct{}) Config {
			return Config{
				First: first, Settings: func() (int, bool) { return testLimit, false }, Deliver: r.deliver,
				NoteDue: func() {
					select {
					case due <- struct{}{}:
					default:
					}
				},
				Fail: func(err error) {
					if ctx.Err() == nil {
						t.Errorf("the link failed: %v", err)
					}
				},
			}
		}
		dialling := config(nearFirst, nearDue)
		dialling.Dial = r.dial
		r.near, r.far = New(ctx, dialling), New(ctx, config(farFirst, farDue))
		r.running.Go(r.near.Run)
		r.running.Go(r.far.Run)
		r.running.Go(func() { r.carryNotes(ctx, nearDue, r.near, r.far) })
		r.running.Go(func() { r.carryNotes(ctx, farDue, r.far, r.near) })
		defer r.running.Wait()
		defer nearFirst.Close()
		defer end()
		test(r)
	})
}

func (r *rig) carryNotes(ctx context.Context, due chan struct{}, from, to *Bundle) {
	for {
		select {
		case <-due:
		case <-ctx.Done():
			return
		}
		if note := from.Note(); note != nil {
			if err := to.Hear(note); err != nil {
				r.t.Error(err)
			}
		}
	}
}

func (r *rig) dial(_ context.Context, number uint32) (Extra, error) {
	near, far := connect()
	r.mu.Lock()
	r.extras = append(r.extras, near)
	r.mu.Unlock()
	r.far.Adopt(number, far)
	return near, nil
}

// busyExtra gives a connection that is carrying data.
func (r *rig) busyExtra() *lossyConn {
	r.near.mu.Lock()
	defer r.near.mu.Unlock()
	for _, s := range r.near.stripes[1:] {
		if conn := s.conn.(*lossyConn); s.writing && !conn.swallowing.Load() {
			return conn
		}
	}
	r.t.Fatal("only the first connection is in use")
	return nil
}

// testFrame is decided by its class and number.
func testFrame(class int, number uint64, size int) []byte {
	frame := binary.BigEndian.AppendUint64([]byte{byte(class)}, number)
	return append(frame, bytes.Repeat([]byte{byte(number), byte(number >> 8), 7}, size/3)...)
}

func (r *rig) deliver(frame []byte) error {
	r.mu.Lock()
	gate := r.gate
	r.mu.Unlock()
	<-gate
	r.mu.Lock()
	defer r.mu.Unlock()
	class := int(frame[0])
	if !bytes.Equal(frame, testFrame(class, r.delivered[class], len(frame)-9)) {
		return errors.New("a frame is damaged or out of order")
	}
	r.delivered[class]++
	return nil
}

func (r *rig) send(class, size int) {
	if err := r.near.Send(class, testFrame(class, r.sent[class], size)); err != nil {
		r.t.Error(err)
	}
	r.sent[class]++
}

func (r *rig) sendFor(duration time.Duration, random *rand.Rand) {
	for began := time.Now(); time.Since(began) < duration; {
		r.send(random.IntN(Classes), random.IntN(40<<10))
	}
}

func (r *rig) arrived() [Classes]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.delivered
}

func (r *rig) expectAllWithin(limit time.Duration) {
	r.t.Helper()
	time.Sleep(limit)
	if r.arrived() != r.sent {
		r.t.Errorf("of %v frames, %v arrived", r.sent, r.arrived())
	}
}
