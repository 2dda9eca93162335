package mqtt

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

const (
	ownBufferBytes    = 512
	pooledBufferBytes = 64 << 10
)

var buffers = sync.Pool{New: func() any { return new([pooledBufferBytes]byte) }}

// input buffers what a client sends. Between packets it waits in a small buffer
// of its own, so an idle connection holds no other.
type input struct {
	conn     net.Conn
	maxBytes int

	own    [ownBufferBytes]byte
	pooled *[pooledBufferBytes]byte
	unread []byte
	wanted int // the size of the packet that unread starts with, if that is known
}

// cut takes the next packet, if all of it is there. It is valid until fill.
func (in *input) cut() (packet wire.Packet, ok bool, err error) {
	packet, in.wanted, err = wire.Cut(in.unread, in.maxBytes)
	if ok = in.wanted > 0 && in.wanted <= len(in.unread); ok {
		in.unread = in.unread[in.wanted:]
	}
	return packet, ok, err
}

// fill waits for more, until the deadline unless that is zero. Whoever ends ctx must then set a deadline in the past.
func (in *input) fill(ctx context.Context, deadline time.Time) error {
	in.makeRoom()
	// If this fails, so does the read, and with a better error.
	_ = in.conn.SetReadDeadline(deadline)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	count, err := in.conn.Read(in.unread[len(in.unread):cap(in.unread)])
	if in.unread = in.unread[:len(in.unread)+count]; count > 0 {
		return nil
	}
	return err
}

func (in *input) makeRoom() {
	switch kept := len(in.unread); {
	case kept == 0:
		in.release()
	case in.wanted > pooledBufferBytes && kept >= pooledBufferBytes/2:
		if kept == cap(in.unread) { // it grows with what has come, and not with what was announced
			in.unread = append(make([]byte, 0, min(2*kept, in.wanted)), in.unread...)
		}
	default:
		if in.pooled == nil {
			in.pooled = buffers.Get().(*[pooledBufferBytes]byte)
		}
		in.unread = in.pooled[:copy(in.pooled[:], in.unread)]
	}
}

func (in *input) release() {
	if in.unread = in.own[:0]; in.pooled != nil {
		buffers.Put(in.pooled)
		in.pooled = nil
	}
}
