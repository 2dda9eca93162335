package stripe

import (
	"math"
	"time"

	"github.com/ferrymq/ferry/store/backoff"
)

// On a short, fast path the processor is the limit, and QUIC's packets take much of it.
// While such a path is busy, frames go by one more connection, which the kernel cuts up: the direct one.
// It is only a speed-up. Whatever it has not delivered when it ends goes the usual way.
const (
	// DirectNumber is the number under which it is dialled and adopted.
	DirectNumber = math.MaxUint32

	// A path is busy if it carries busyBytes within busyTime.
	busyBytes = 4 << 20
	busyTime  = time.Second

	// directWindowBytes bounds the copies that are kept for sending again. It covers 2 ms at 30 Gbit/s.
	directWindowBytes = 8 << 20

	directLook = 250 * time.Millisecond
	// It is closed once a frame has waited directTimeout for it, or the path has not been busy for directLinger.
	directTimeout = time.Second
	directLinger  = 5 * time.Second
	// After a failure the next dial waits this long, doubling.
	firstDirectPause = 10 * time.Second
	maxDirectPause   = 10 * time.Minute
)

type direct struct {
	stripe *stripe // nil while there is none
	held   []heldChunk

	bytes         int // carried in either direction since then
	since, busyAt time.Time

	dialling bool
	backoff  backoff.State
}

// heldChunk has been written, and its buffer is free once the peer has it.
type heldChunk struct {
	*chunk
	buffer []byte
}

func (b *Bundle) mayGoDirect() bool { return b.config.MayGoDirect != nil && b.config.MayGoDirect() }

// countBusyLocked notes a frame in either direction, and dials if the path calls for that.
func (b *Bundle) countBusyLocked(bytes int) {
	d := &b.direct
	if d.bytes += bytes; d.bytes < busyBytes {
		return
	}
	now := time.Now()
	busy := now.Sub(d.since) < busyTime && b.config.First.Path().LeastRTT < lanRoundTrip
	if d.bytes, d.since = 0, now; !busy {
		return
	}
	if d.busyAt = now; d.stripe != nil || d.dialling || d.backoff.Waiting() || b.config.DialDirect == nil || !b.mayGoDirect() {
		return
	}
	d.dialling = true
	b.startLocked(func() {
		conn, err := b.config.DialDirect(b.ctx)
		if err == nil {
			b.adoptDirect(conn)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if d.dialling = false; err != nil {
			d.backoff.Fail(backoff.Policy{First: firstDirectPause, Max: maxDirectPause})
		}
	})
}

func (b *Bundle) adoptDirect(conn Extra) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || !b.mayGoDirect() {
		conn.Close()
		return
	}
	b.dropDirectLocked(b.direct.stripe)
	s := &stripe{conn: conn, number: DirectNumber}
	b.direct.stripe, b.direct.busyAt = s, time.Now()
	b.startLocked(func() { b.watchDirect(s) })
	b.startLocked(func() {
		_ = b.receive(inOrderReader{b, s}, true) // its chunks will be sent again
		b.mu.Lock()
		defer b.mu.Unlock()
		b.failDirectLocked(s)
	})
}

// inOrderReader lets frames that came out of order be delivered first, so that the reader gets back to delivering by itself.
type inOrderReader struct {
	bundle *Bundle
	stripe *stripe
}

func (r inOrderReader) Read(into []byte) (int, error) {
	for b := r.bundle; ; {
		b.mu.Lock()
		behind := b.in.delivering && !r.stripe.dropped
		b.mu.Unlock()
		if !behind || !b.sleep(time.Millisecond) {
			return r.stripe.conn.Read(into)
		}
	}
}

func (b *Bundle) watchDirect(s *stripe) {
	for open := true; open; {
		running := b.sleep(directLook)
		b.mu.Lock()
		switch d := &b.direct; {
		case s.dropped:
		case d.isStuck():
			b.failDirectLocked(s)
		case !running || !b.mayGoDirect() || time.Since(d.busyAt) > directLinger:
			d.backoff.Delay = 0
			b.dropDirectLocked(s)
		}
		open = !s.dropped
		b.mu.Unlock()
	}
}

func (d *direct) isStuck() bool {
	for _, c := range d.held {
		if c.data != nil {
			return time.Since(c.sentAt) > directTimeout
		}
	}
	return false
}

// failDirectLocked closes the direct connection. The end of a connection that had nothing more to do is no failure.
func (b *Bundle) failDirectLocked(s *stripe) {
	if !s.dropped && time.Since(b.direct.busyAt) < directLinger/2 {
		b.direct.backoff.Fail(backoff.Policy{First: firstDirectPause, Max: maxDirectPause})
	}
	b.dropDirectLocked(s)
}

func (b *Bundle) dropDirectLocked(s *stripe) {
	if s != nil && !s.dropped {
		b.direct.stripe, b.direct.held = nil, nil
		b.dropLocked(s)
	}
}

// sendDirectLocked reports whether it took the frame. It unlocks b.mu while it writes.
func (b *Bundle) sendDirectLocked(class int, frame []byte) bool {
	b.countBusyLocked(len(frame))
	d := &b.direct
	for running := true; running && d.stripe != nil && b.out.costBytes > directWindowBytes; {
		b.mu.Unlock()
		running = b.sleep(time.Millisecond)
		b.mu.Lock()
	}
	s := d.stripe
	if s == nil || len(b.out.queue) > 0 || !b.out.hasRoom(len(frame)) {
		return false
	}
	var buffer []byte
	if len(d.held) > 0 && d.held[0].data == nil {
		buffer, d.held[0], d.held = d.held[0].buffer, heldChunk{}, d.held[1:]
	}
	c := b.out.number(class, frame, true)
	buffer = append(c.append(buffer[:0]), frame...)
	c.data, c.on, c.sentAt = buffer[headerBytes:], s, time.Now()
	d.held = append(d.held, heldChunk{c, buffer})
	b.mu.Unlock()
	_, err := s.conn.Write(buffer)
	b.mu.Lock()
	if err != nil {
		b.failDirectLocked(s)
	}
	return true
}
