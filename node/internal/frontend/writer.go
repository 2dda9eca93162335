package frontend

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// Writer is a protocol's part of the goroutine that writes. Only that goroutine calls its functions.
type Writer struct {
	// Greeting is written before any event. It may be nil.
	Greeting []byte
	// Write encodes some events, and writes them to the Conn. It must not keep the slice.
	Write func([]broker.Event)
	// SendHeartbeat is called so that something is written at least once in each Heartbeat, unless that is 0.
	Heartbeat     time.Duration
	SendHeartbeat func()
	// Shrink drops the memory that a burst needed. It may be nil.
	Shrink func()
}

// lastNote is the note at which the writer stops.
type lastNote struct{}

// StartWriter ends the handshake, and starts to write the client's events. StopWriter must follow.
func (c *Conn) StartWriter(client *broker.Client, w Writer) {
	c.handshakeBy = time.Time{}
	_ = c.Socket.SetWriteDeadline(time.Time{}) // if it is closed, the next write says so
	go func() {
		defer close(c.writerDone)
		c.runWriter(client, &w)
	}()
}

// runWriter takes no more events once a write has failed, because taking a delivery may acknowledge it.
func (c *Conn) runWriter(client *broker.Client, w *Writer) {
	var ticks, idle <-chan time.Time
	if w.Heartbeat > 0 {
		ticker := time.NewTicker(w.Heartbeat / 2)
		defer ticker.Stop()
		ticks = ticker.C
	}
	if c.wrote = false; w.Greeting != nil {
		_ = c.Write(w.Greeting) // the loop sees the failure
		w.Greeting = nil
	}
	var events []broker.Event
	for finished := false; !finished && !c.Broken(); {
		select {
		case <-client.Ready():
			events = client.Take(events)
			if finished = w.writeUntilLast(events); idle == nil && cap(events) > 1 {
				idle = time.After(IdleTime)
			}
		case <-idle:
			// This drops both of the slices that the writer and the broker pass back and forth.
			events, idle = nil, nil
			if finished = w.writeUntilLast(client.Take(nil)); w.Shrink != nil {
				w.Shrink()
			}
		case <-ticks:
			if !c.wrote {
				w.SendHeartbeat()
			}
			c.wrote = false
		case <-c.abandon:
			return
		}
	}
}

func (w *Writer) writeUntilLast(events []broker.Event) (finished bool) {
	end := 0
	for end < len(events) && (events[end].Kind != broker.Noted || events[end].Note != lastNote{}) {
		end++
	}
	w.Write(events[:end])
	clear(events) // they hold on to the store's buffers
	return end < len(events)
}

// StopWriter calls leave, which must take the client out of the broker and then post last as a note.
// It returns once the writer has written all that came before that note, or has been cut off for taking too long.
func (c *Conn) StopWriter(leave func(last any)) {
	timer := time.AfterFunc(CloseTimeout, func() {
		close(c.abandon)
		c.Close()
	})
	defer timer.Stop()
	leave(lastNote{})
	<-c.writerDone
}

// Slots bounds the replies that a client has not read. The reader takes a slot
// for each note that it posts, and the writer frees the slot when it reaches that note.
type Slots chan struct{}

// Free gives back one slot.
func (s Slots) Free() {
	select {
	case <-s:
	default: // Take succeeds without a slot once the writer has stopped
	}
}

// Take waits for a free slot, and fails only if the connection's context ends.
func (c *Conn) Take(s Slots) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
	}
	select {
	case s <- struct{}{}:
	case <-c.writerDone: // nobody will free a slot, and the reader must still get to the end of its input
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
	return nil
}
