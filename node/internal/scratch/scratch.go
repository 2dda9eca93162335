// Package scratch lends the buffers in which a large message is put together on its way to the store.
// A new buffer for each would cost more than the copy: the runtime clears it, and often has to fault its pages in.
package scratch

import (
	"errors"
	"io"
	"math/bits"
	"sync"
)

// Buffers of 4 KiB to 4 MiB are pooled, in powers of two. Larger ones are rare, and get no more than they need.
const leastBits, mostBits = 12, 22

var pools [mostBits - leastBits + 1]sync.Pool // of *[]byte

// Get returns an empty buffer with room for at least size bytes. Its spare capacity holds whatever the last user left.
func Get(size int) []byte {
	power := max(bits.Len(uint(max(size, 1)-1)), leastBits)
	if power > mostBits {
		return make([]byte, 0, size)
	}
	if buffer, ok := pools[power-leastBits].Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 0, 1<<power)
}

// Put gives back a buffer from this package, or nil. Nothing may refer to it afterwards. One that is never put back is merely garbage.
func Put(buffer []byte) {
	if power := bits.Len(uint(cap(buffer))) - 1; power >= leastBits && power <= mostBits && cap(buffer) == 1<<power {
		pools[power-leastBits].Put(new(buffer[:0]))
	}
}

// Append is the built-in append for a buffer from this package, or nil.
func Append(buffer, more []byte, expectedBytes int) []byte {
	return append(grow(buffer, len(more), expectedBytes), more...)
}

// grow makes room for more bytes. Memory follows what has arrived and not what a client has announced, so expectedBytes
// only keeps the last step from being too large. It is 0 if the size is not known.
func grow(buffer []byte, moreBytes, expectedBytes int) []byte {
	needed := len(buffer) + moreBytes
	if needed <= cap(buffer) {
		return buffer
	}
	size := needed + needed/4
	if expectedBytes >= needed {
		size = min(expectedBytes, 8*needed)
	}
	grown := append(Get(size), buffer...)
	Put(buffer)
	return grown
}

// ReadAll is io.ReadAll into a buffer from this package, which it returns even with an error.
func ReadAll(from io.Reader, expectedBytes int) (buffer []byte, err error) {
	for err == nil {
		buffer = grow(buffer, 1, expectedBytes+1) // one more, for the read that finds the end
		var count int
		count, err = from.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+count]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer, err
}
