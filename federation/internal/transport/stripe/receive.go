package stripe

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// With no extra connection, the peer is told of progress only as often as its window and its memory need.
const (
	reportBytes  = windowBytes / 16
	reportChunks = 64
)

// A chunk above usualChunkBytes comes by a stripe only when it is sent again after the direct connection has failed.
// While such chunks are read they share largeBytes, which is more than that connection has on its way.
const (
	usualChunkBytes = maxChunkBytes + minCostBytes
	largeBytes      = 16 << 20
)

var errTooManyLarge = errors.New("too many large chunks are arriving at once")

// inbound puts chunks back in order.
type inbound struct {
	classes    [Classes]arrivals
	ready      []frame
	delivering bool
	costBytes  int // of all undelivered chunks
	largeBytes int // of the large chunks that stripes are reading

	// What has been delivered since the last note.
	untoldBytes, untoldChunks int
}

type arrivals struct {
	delivered, received uint32
	early               map[uint32]piece
	partial             frame
}

type piece struct {
	header
	data []byte
}

type frame struct {
	class             int
	parts             [][]byte
	length, costBytes int
}

// receive reads one connection until it fails. Only the first and the direct one deliver by
// themselves, and only while nothing is out of order; no reader waits for another.
func (b *Bundle) receive(conn io.Reader, first bool) error {
	var raw [headerBytes]byte
	var buffer []byte
	for {
		if _, err := io.ReadFull(conn, raw[:]); err != nil {
			return err
		}
		h, err := parseHeader(&raw)
		if err != nil {
			b.config.Fail(err)
			return err
		}
		var data []byte
		large := !first && h.length > usualChunkBytes
		if large {
			data, err = b.readLarge(conn, h.length)
		} else {
			if cap(buffer) < h.length {
				buffer = make([]byte, h.length)
			}
			data = buffer[:h.length]
			_, err = io.ReadFull(conn, data)
		}
		if err != nil {
			return err
		}
		b.mu.Lock()
		if first && b.in.isNextFrame(h) {
			b.in.delivering = true
			b.in.classes[h.class].received++
			b.in.costBytes += h.cost()
			err = b.deliverLocked(h.class, data, 1, h.cost())
			b.in.delivering = false
		} else {
			if !large {
				data = slices.Clone(data)
			}
			err = b.in.file(piece{h, data})
			b.noteDueLocked()
		}
		if err == nil && !b.in.delivering && len(b.in.ready) > 0 {
			b.in.delivering = true
			b.startLocked(b.deliverReady)
		}
		b.mu.Unlock()
		if err != nil {
			b.config.Fail(err)
			return err
		}
	}
}

// readLarge fails if there is no room, which costs only the stripe: the sender tries another.
func (b *Bundle) readLarge(conn io.Reader, length int) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.in.largeBytes+length > largeBytes {
		return nil, errTooManyLarge
	}
	b.in.largeBytes += length
	b.mu.Unlock()
	data := make([]byte, length)
	_, err := io.ReadFull(conn, data)
	b.mu.Lock()
	b.in.largeBytes -= length
	return data, err
}

func (in *inbound) isNextFrame(h header) bool {
	a := &in.classes[h.class]
	return h.last && h.number == a.received && a.delivered == a.received && len(a.early) == 0 && !in.delivering
}

// file keeps a chunk, unless it is a repeat, and notes the frames that it completes.
func (in *inbound) file(p piece) error {
	a := &in.classes[p.class]
	if _, repeat := a.early[p.number]; repeat || before(p.number, a.received) {
		return nil
	}
	if in.costBytes += p.cost(); in.costBytes > windowBytes {
		return fmt.Errorf("the peer has sent more than the %d bytes that may wait for delivery", windowBytes)
	}
	if a.early == nil {
		a.early = map[uint32]piece{}
	}
	a.early[p.number] = p
	for {
		next, found := a.early[a.received]
		if !found {
			return nil
		}
		delete(a.early, a.received)
		a.received++
		f := &a.partial
		f.class, f.parts, f.length, f.costBytes = p.class, append(f.parts, next.data), f.length+next.length, f.costBytes+next.cost()
		if f.length > MaxFrameBytes {
			return fmt.Errorf("a frame passes the limit of %d bytes", MaxFrameBytes)
		}
		if next.last {
			in.ready, a.partial = append(in.ready, *f), frame{}
		}
	}
}

func (b *Bundle) deliverReady() {
	var whole []byte
	var err error
	b.mu.Lock()
	for err == nil && len(b.in.ready) > 0 {
		f := b.in.ready[0]
		b.in.ready[0], b.in.ready = frame{}, b.in.ready[1:]
		whole = slices.Grow(whole[:0], f.length)
		for _, part := range f.parts {
			whole = append(whole, part...)
		}
		err = b.deliverLocked(f.class, whole, len(f.parts), f.costBytes)
	}
	b.in.delivering = err != nil // nothing may follow a frame that failed
	b.mu.Unlock()
	if err != nil {
		b.config.Fail(err)
	}
}

// deliverLocked unlocks b.mu while frames are handed on.
func (b *Bundle) deliverLocked(class int, whole []byte, chunks, costBytes int) error {
	b.mu.Unlock()
	err := b.config.Deliver(whole)
	b.mu.Lock()
	b.in.classes[class].delivered += uint32(chunks)
	b.in.costBytes -= costBytes
	b.in.untoldBytes += costBytes
	b.in.untoldChunks += chunks
	b.countBusyLocked(len(whole))
	b.noteDueLocked()
	return err
}
