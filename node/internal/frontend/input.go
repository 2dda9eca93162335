package frontend

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/ferrymq/ferry/node/internal/scratch"
)

// Buffers says how a protocol buffers its input. A connection waits in a small
// buffer of its own, and borrows a large one from a pool while its client is busy.
type Buffers struct {
	SmallBytes, LargeBytes int
	// Keep is how long a connection that has gone quiet keeps the large buffer. With 0 it gives the buffer back
	// whenever it has used all its input, which suits many clients that each send little.
	Keep time.Duration
}

// Input holds what a client has sent. One goroutine at a time uses it.
type Input struct {
	// Unread is what has been received and not used. The protocol cuts frames from its front, and they are valid until Fill.
	Unread []byte
	// Wanted is the size of the frame that Unread starts with. It must be set if that may exceed the large buffer.
	Wanted int

	socket  net.Conn
	buffers *Buffers
	small   []byte
	large   []byte // nil unless borrowed
	filled  bool   // the last read used all the room that it had
}

// NewInput returns an empty buffer that reads from a socket.
func NewInput(socket net.Conn, buffers *Buffers) Input {
	return Input{socket: socket, buffers: buffers, small: make([]byte, buffers.SmallBytes)}
}

// Fill adds to Unread, which must hold less than a frame. It waits until the deadline, or for ever
// if that is zero. Whoever ends ctx must then set the socket's read deadline to the past.
func (in *Input) Fill(ctx context.Context, deadline time.Time) error {
	in.makeRoom()
	if in.large != nil && in.buffers.Keep > 0 && len(in.Unread) < len(in.small) {
		if idle := time.Now().Add(in.buffers.Keep); deadline.IsZero() || idle.Before(deadline) {
			if err := in.read(ctx, idle); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			in.shrink()
		}
	}
	return in.read(ctx, deadline)
}

// makeRoom moves Unread to the start of a buffer that has room after it.
func (in *Input) makeRoom() {
	switch kept, largeBytes := len(in.Unread), in.buffers.LargeBytes; {
	case kept == 0 && in.buffers.Keep == 0, in.large == nil && !in.filled && kept < len(in.small):
		in.shrink()
	case in.Wanted > largeBytes && kept >= largeBytes/2:
		if kept == cap(in.Unread) { // memory grows with what has arrived, not with what was announced
			in.borrow(min(4*kept, in.Wanted))
		}
	case len(in.large) == largeBytes:
		in.Unread = in.large[:copy(in.large, in.Unread):largeBytes]
	default:
		in.borrow(largeBytes)
	}
}

// borrow moves Unread to a new large buffer, and gives back the old one.
func (in *Input) borrow(size int) {
	large := scratch.Get(size)[:size]
	in.Unread = large[:copy(large, in.Unread):size]
	scratch.Put(in.large)
	in.large = large
}

// shrink moves Unread to the small buffer, and gives back the large one.
func (in *Input) shrink() {
	in.Unread = in.small[:copy(in.small, in.Unread)]
	scratch.Put(in.large)
	in.large = nil
}

func (in *Input) read(ctx context.Context, deadline time.Time) error {
	_ = in.socket.SetReadDeadline(deadline) // if this fails so does the read, with a better error
	// The context is checked only now, because setting the deadline may have undone an interruption.
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	count, err := in.socket.Read(in.Unread[len(in.Unread):cap(in.Unread)])
	in.Unread = in.Unread[:len(in.Unread)+count]
	if in.filled = len(in.Unread) == cap(in.Unread); count > 0 {
		return nil
	}
	return err
}
