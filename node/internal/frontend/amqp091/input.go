package amqp091

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

const (
	smallBufferBytes = 2 << 10
	// largeBufferBytes holds the largest frame with as much again to spare.
	largeBufferBytes = 2 * maxFrameBytes
	// idleTime is how long a connection keeps the memory that a burst needed.
	idleTime = time.Second
)

var largeBuffers = sync.Pool{New: func() any { return new([largeBufferBytes]byte) }}

// input buffers what a client sends. It reads into a small buffer of its own,
// and borrows a large one while the client is busy.
type input struct {
	conn net.Conn
	// unread has been received and not yet used. It is valid until fill.
	unread []byte

	small  [smallBufferBytes]byte
	large  *[largeBufferBytes]byte
	filled bool // the last read used the whole buffer
}

// fill adds to unread, which must hold less than a frame. It waits until the
// deadline, or for ever if that is zero. Whoever ends ctx must then call interrupt.
func (in *input) fill(ctx context.Context, deadline time.Time) error {
	if in.filled && in.large == nil {
		in.large = largeBuffers.Get().(*[largeBufferBytes]byte)
	}
	if in.large != nil && len(in.unread) < smallBufferBytes {
		if idle := time.Now().Add(idleTime); deadline.IsZero() || idle.Before(deadline) {
			if err := in.read(ctx, idle); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			in.unread = in.small[:copy(in.small[:], in.unread)]
			largeBuffers.Put(in.large)
			in.large = nil
		}
	}
	return in.read(ctx, deadline)
}

func (in *input) read(ctx context.Context, deadline time.Time) error {
	buffer := in.small[:]
	if in.large != nil {
		buffer = in.large[:]
	}
	kept := copy(buffer, in.unread)
	in.unread = buffer[:kept]
	if err := in.conn.SetReadDeadline(deadline); err != nil {
		return err
	}
	// Checked after setting the deadline, which may have undone an interrupt.
	if err := ctx.Err(); err != nil {
		return err
	}
	received, err := in.conn.Read(buffer[kept:])
	in.unread = buffer[:kept+received]
	in.filled = len(in.unread) == len(buffer)
	if received > 0 {
		return nil
	}
	return err
}

// interrupt wakes a waiting fill. Any goroutine may call it.
func (in *input) interrupt() {
	_ = in.conn.SetReadDeadline(time.Now()) // fails only when closed, which wakes it too
}

// cutFrame takes the next frame out of unread, if all of it is there.
func (in *input) cutFrame(maxBytes int) (frame wire.Frame, ok bool, err error) {
	frame, size, err := wire.CutFrame(in.unread, maxBytes)
	in.unread = in.unread[size:]
	return frame, size > 0, err
}
