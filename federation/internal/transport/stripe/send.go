package stripe

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A chunk is a quarter of its connection's window, so a starved connection holds little up.
	minChunkBytes = 4 << 10
	maxChunkBytes = 64 << 10

	// From this size up, the caller prepares the next frame while half of this one is still to leave.
	overlapBytes = 16 << 10

	// Below this round trip one connection outruns any loss, and a delay means a busy processor.
	lanRoundTrip = 2 * time.Millisecond
)

// outbound is what a bundle has to send, and what it has sent and may have to send again.
type outbound struct {
	queue       []queued
	queuedBytes int
	again       []*chunk
	classes     [Classes]sentChunks
	costBytes   int // of all undelivered chunks
}

// queued is the rest of a frame.
type queued struct {
	class int
	rest  []byte
}

type sentChunks struct {
	chunks              []*chunk // numbered from delivered up
	delivered, received uint32
}

type chunk struct {
	header
	data   []byte // nil once no copy can be needed
	on     *stripe
	sentAt time.Time
	queued bool // in outbound.again
}

// Send returns once the frame is on its way, and keeps no reference to it. Calls must not overlap.
func (b *Bundle) Send(class int, frame []byte) error {
	if len(frame) > MaxFrameBytes {
		return fmt.Errorf("a frame of %d bytes passes the limit of %d", len(frame), MaxFrameBytes)
	}
	b.mu.Lock()
	if b.sendDirectLocked(class, frame) {
		b.mu.Unlock()
		return nil
	}
	if first := b.stripes[0]; b.goesWhole(first, frame) {
		c := b.out.number(class, frame, true)
		first.writing = true
		first.pack(c)
		b.mu.Unlock()
		_, err := first.conn.Write(first.buffer)
		b.mu.Lock()
		first.writing = false
		b.dispatchLocked()
		if path := first.conn.Path(); path.LeastRTT >= minDoubledRoundTrip && (b.doubling.on || path.LostPackets > first.seen.LostPackets) {
			b.wakeTenderLocked()
		}
		b.mu.Unlock()
		return err
	}
	b.out.queue = append(b.out.queue, queued{class, slices.Clone(frame)})
	b.out.queuedBytes += len(frame)
	b.dispatchLocked()
	b.wakeTenderLocked()
	for len(b.out.queue) > 0 && (len(frame) < overlapBytes || b.out.queuedBytes > len(frame)/2) {
		b.mu.Unlock()
		select {
		case <-b.room:
		case <-b.ctx.Done():
			return b.ctx.Err()
		}
		b.mu.Lock()
	}
	b.mu.Unlock()
	return nil
}

// goesWhole picks out the frames that the caller can write itself, with no goroutine between.
func (b *Bundle) goesWhole(first *stripe, frame []byte) bool {
	return b.control.targetBytes == 0 && !first.writing && len(b.out.queue) == 0 && b.out.hasRoom(len(frame)) &&
		(len(frame) <= minCostBytes || first.conn.Path().LeastRTT < lanRoundTrip)
}

func (o *outbound) hasRoom(bytes int) bool {
	return o.costBytes+max(bytes, minCostBytes) <= windowBytes
}

func (o *outbound) number(class int, data []byte, last bool) *chunk {
	sent := &o.classes[class]
	c := &chunk{header: header{class, last, len(data), sent.delivered + uint32(len(sent.chunks))}, data: data}
	sent.chunks = append(sent.chunks, c)
	o.costBytes += c.cost()
	return c
}

// pack puts a chunk in the stripe's buffer.
func (s *stripe) pack(c *chunk) {
	s.buffer = append(c.append(s.buffer[:0]), c.data...)
	if c.on = s; s.number == 0 {
		c.data = nil // if First fails, so does the link
		return
	}
	if c.sentAt = time.Now(); s.owing.IsZero() {
		s.owing = c.sentAt
	}
}

// dispatchLocked sets idle connections to work. A small write returns before it has left, so they take turns by their windows.
func (b *Bundle) dispatchLocked() {
	if len(b.out.queue)+len(b.out.again) == 0 {
		return
	}
	order := b.stripes
	if len(order) > 1 {
		order = slices.SortedStableFunc(slices.Values(order), func(a, b *stripe) int { return a.freeAt.Compare(b.freeAt) })
	}
	for _, s := range order {
		if s.chosen && !s.writing && b.loadLocked(s) {
			s.writing = true
			b.startLocked(func() { b.write(s) })
		}
	}
}

// write sends chunks for as long as there are any. A write blocks while the
// connection's window is full, so each connection takes what it can carry.
func (b *Bundle) write(s *stripe) {
	for more := true; more; {
		_, err := s.conn.Write(s.buffer)
		if err != nil && s.number == 0 {
			b.config.Fail(err)
			return
		}
		b.mu.Lock()
		if err != nil {
			b.dropLocked(s)
		}
		more = s.chosen && b.loadLocked(s)
		s.writing = more
		b.mu.Unlock()
	}
}

// loadLocked packs the next chunk for a connection, if there is one.
func (b *Bundle) loadLocked(s *stripe) bool {
	o := &b.out
	o.again = slices.DeleteFunc(o.again, func(c *chunk) bool { return c.data == nil })
	if at := slices.IndexFunc(o.again, func(c *chunk) bool { return c.on != s }); at >= 0 {
		c := o.again[at]
		o.again, c.queued = slices.Delete(o.again, at, at+1), false
		s.pack(c)
		return true
	}
	if len(o.queue) == 0 {
		return false
	}
	next := &o.queue[0]
	path := s.conn.Path()
	size := int(min(max(path.WindowBytes/4, minChunkBytes), maxChunkBytes))
	if len(next.rest) < size+minCostBytes {
		size = len(next.rest)
	}
	if !o.hasRoom(size) {
		return false
	}
	c := o.number(next.class, next.rest[:size], size == len(next.rest))
	s.pack(c)
	if now := time.Now(); s.freeAt.Before(now) {
		s.freeAt = now
	}
	s.freeAt = s.freeAt.Add(path.LeastRTT * time.Duration(size) / time.Duration(max(path.WindowBytes, 1)))
	o.queuedBytes -= size
	if next.rest = next.rest[size:]; c.last {
		o.queue = slices.Delete(o.queue, 0, 1)
	}
	b.room.Raise()
	return true
}

// recall queues again all that an extra connection is not known to have delivered.
func (o *outbound) recall(s *stripe) {
	for _, sent := range o.classes {
		for _, c := range sent.chunks {
			if c.on == s && c.data != nil && !c.queued {
				o.again, c.queued = append(o.again, c), true
			}
		}
	}
}

// recallOverdue goes round any extra connection for which a class has been waiting since the given time.
// The direct one is closed instead, by its own watch.
func (o *outbound) recallOverdue(since time.Time) {
	for _, sent := range o.classes {
		if missing := sent.chunks[sent.received-sent.delivered:]; len(missing) > 0 {
			if c := missing[0]; c.data != nil && !c.queued && c.sentAt.Before(since) && c.on.number != DirectNumber {
				o.recall(c.on)
			}
		}
	}
}

// acknowledge takes the peer's counts of one class.
func (o *outbound) acknowledge(class int, delivered, received uint32) error {
	sent := &o.classes[class]
	done, arrived := delivered-sent.delivered, received-sent.delivered
	if done > arrived || arrived > uint32(len(sent.chunks)) || before(received, sent.received) {
		return fmt.Errorf("the peer counts %d chunks as received and %d as delivered, which does not fit what was sent", received, delivered)
	}
	for _, c := range sent.chunks[sent.received-sent.delivered : arrived] {
		c.data, c.on = nil, nil
	}
	for _, c := range sent.chunks[:done] {
		o.costBytes -= c.cost()
	}
	clear(sent.chunks[:done])
	sent.chunks, sent.delivered, sent.received = sent.chunks[done:], delivered, received
	return nil
}
