package mqtt

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

// maxAheadBytes is how much of a blocked client's other packets may wait in front of its pings and acknowledgements.
const maxAheadBytes = 64 << 10

// aheadReader reads in the place of a reader that is blocked in publishing. The client's
// acknowledgements may be what frees the disk, and it hangs up if its pings go unanswered.
type aheadReader struct {
	mutex sync.Mutex
	lent  *input // while the reader is in the broker
	stop  context.CancelFunc
	rest  chan []byte // nil unless it has started
}

func (l *aheadReader) lend(in *input) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.lent = in
}

// start is for the writer, which is the one to hear that publishing is blocked.
func (l *aheadReader) start(c *connection) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.lent == nil || l.rest != nil {
		return
	}
	ctx, stop := context.WithCancel(c.ctx)
	// The reader's own buffer stays as it is, since the blocked messages are in it.
	substitute := &reader{connection: c, batch: new(batch), input: input{&frontend.Input{Unread: slices.Clone(l.lent.Unread)}, l.lent.maxBytes, l.lent.takesDup}}
	rest := make(chan []byte, 1)
	l.stop, l.rest = stop, rest
	go func() { rest <- substitute.readAhead(ctx) }()
}

// reclaim gives the reader its input back, and reports whether that has changed.
func (l *aheadReader) reclaim(conn *frontend.Conn) (changed bool) {
	l.mutex.Lock()
	in, stop, rest := l.lent, l.stop, l.rest
	l.lent, l.stop, l.rest = nil, nil, nil
	l.mutex.Unlock()
	if rest == nil {
		return false
	}
	stop()
	conn.InterruptRead()
	in.Unread = <-rest
	return true
}

// readAhead handles what need not wait its turn, and returns all else in order.
// It leaves every fault for the reader to find again, once the earlier packets have counted.
func (r *reader) readAhead(ctx context.Context) (kept []byte) {
	in := &r.input
	for {
		var goOn bool
		kept, goOn = r.handleUrgent(kept)
		r.flushAcks()
		_ = r.conn.Socket.SetReadDeadline(time.Time{}) // if this fails, so does the read
		if !goOn || len(kept)+len(in.Unread) >= maxAheadBytes || ctx.Err() != nil {
			break
		}
		in.Unread = slices.Grow(in.Unread, inputBuffers.SmallBytes)
		count, _ := r.conn.Socket.Read(in.Unread[len(in.Unread):cap(in.Unread)])
		in.Unread = in.Unread[:len(in.Unread)+count]
		if count == 0 && ctx.Err() != nil || r.post(&note{alive: count > 0, gone: count == 0}) != nil || count == 0 {
			break
		}
	}
	return append(kept, in.Unread...)
}

func (r *reader) handleUrgent(kept []byte) (_ []byte, goOn bool) {
	for {
		before := r.input.Unread
		packet, ok, err := r.input.cut()
		if !ok {
			return kept, err == nil
		}
		switch packet.Type {
		case wire.TypePingreq, wire.TypePuback, wire.TypePubrec, wire.TypePubcomp:
			if err = r.handle(packet); err == nil {
				continue
			}
		}
		if kept = append(kept, before[:len(before)-len(r.input.Unread)]...); err != nil || packet.Type == wire.TypeDisconnect {
			return kept, false
		}
	}
}
