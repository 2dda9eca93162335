package stripe

import (
	"encoding/binary"
	"fmt"
)

// A chunk is a part of a frame:
//
//	class, plus 0x80 if it ends the frame (1) | length (3) | its number in the class (4) | bytes
const (
	headerBytes = 8
	lastFlag    = 0x80

	// MaxFrameBytes bounds a frame, and so a chunk.
	MaxFrameBytes = 5 << 20

	// windowBytes bounds what has been sent and not delivered, and so the receiver's reorder buffer.
	windowBytes = 32 << 20
	// minCostBytes is what even the smallest chunk takes of the window, which so bounds their number too.
	minCostBytes = 1 << 10
)

type header struct {
	class  int
	last   bool
	length int
	number uint32 // wraps
}

func (h header) cost() int { return max(h.length, minCostBytes) }

func (h header) append(out []byte) []byte {
	first := uint32(h.class)
	if h.last {
		first |= lastFlag
	}
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(out, first<<24|uint32(h.length)), h.number)
}

func parseHeader(raw *[headerBytes]byte) (header, error) {
	h := header{
		class: int(raw[0] &^ lastFlag), last: raw[0]&lastFlag != 0,
		length: int(binary.BigEndian.Uint32(raw[:]) & (1<<24 - 1)), number: binary.BigEndian.Uint32(raw[4:]),
	}
	if h.class >= Classes || h.length > MaxFrameBytes {
		return h, fmt.Errorf("a chunk of class %d and %d bytes is malformed", h.class, h.length)
	}
	return h, nil
}

// before compares chunk numbers, of which far fewer than 2^31 are ever on their way.
func before(a, b uint32) bool { return int32(a-b) < 0 }
