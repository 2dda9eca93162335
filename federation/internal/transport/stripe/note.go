package stripe

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/ferrymq/ferry/store/varint"
)

// A note is a list of varints: the connections that its sender wants, the chunks delivered
// and received of each class, and a count of connections that it has given up, with their numbers.
const (
	maxGivenUp = 256

	// While chunks arrive on extra connections, a note follows within this time.
	noteDelay = 20 * time.Millisecond
)

var errMalformedNote = errors.New("a note on striping is malformed")

// noteDueLocked sees to it that the peer hears of progress.
func (b *Bundle) noteDueLocked() {
	switch {
	case b.in.untoldBytes >= reportBytes || b.in.untoldChunks >= reportChunks:
		b.tell()
	case (len(b.stripes) > 1 || b.direct.stripe != nil) && !b.pool.noteAwaited:
		b.pool.noteAwaited = true
		b.startLocked(func() {
			b.sleep(noteDelay)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.pool.noteAwaited = false
			b.tell()
		})
	}
}

func (b *Bundle) tell() {
	b.pool.noteDue = true
	b.config.NoteDue()
}

// Note returns what the peer's Hear must get, or nil. It must go by a reliable way that does not wait for frames.
func (b *Bundle) Note() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.pool.noteDue {
		return nil
	}
	out := binary.AppendUvarint(nil, uint64(b.pool.wants))
	for _, a := range b.in.classes {
		out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(a.delivered)), uint64(a.received))
	}
	out = binary.AppendUvarint(out, uint64(len(b.pool.givenUp)))
	for _, number := range b.pool.givenUp {
		out = binary.AppendUvarint(out, uint64(number))
	}
	b.pool.noteDue, b.pool.givenUp, b.in.untoldBytes, b.in.untoldChunks = false, nil, 0, 0
	return out
}

// Hear takes a note of the peer's. After an error, the link must end.
func (b *Bundle) Hear(note []byte) error {
	in := varint.NewReader(note)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pool.peerWants = int(min(in.Uint32(), math.MaxInt16))
	for class := range Classes {
		delivered, received := in.Uint32(), in.Uint32()
		if in.Err() != nil {
			return errMalformedNote
		}
		if err := b.out.acknowledge(class, delivered, received); err != nil {
			return err
		}
	}
	for count := in.Uint32(); count > 0 && in.Err() == nil; count-- {
		if s := b.find(in.Uint32()); s != nil && s.number != 0 {
			b.dropLocked(s)
		}
	}
	if in.Err() != nil {
		return errMalformedNote
	}
	b.dispatchLocked()
	if b.config.Dial != nil && b.pool.peerWants > len(b.stripes) {
		b.recruit(time.Now())
		b.wakeTenderLocked()
	}
	return nil
}
