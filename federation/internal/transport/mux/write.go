package mux

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"
)

// write is the connection's only writer. Each batch is chosen when the last has left.
func (s *Session) write() {
	var batch []byte
	for s.ctx.Err() == nil {
		if batch = s.nextBatch(batch[:0]); len(batch) == 0 {
			select {
			case <-s.wake:
			case <-s.ctx.Done():
			}
		} else if _, err := s.conn.Write(batch); err != nil {
			// The reader may yet find the peer's own reason.
			select {
			case <-time.After(goodbyeTimeout):
				s.finish(err)
			case <-s.ctx.Done():
			}
			return
		}
	}
	if closed, ok := errors.AsType[*ClosedError](context.Cause(s.ctx)); ok && !closed.Remote {
		_, _ = s.conn.Write(appendFrame(nil, closeFrame, closed.Code, []byte(closed.Reason))) // the peer may be gone
	}
}

func (s *Session) nextBatch(batch []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pongDue {
		batch, s.pongDue = appendFrame(batch, pongFrame, s.pong, nil), false
	}
	var few [8]*Stream
	streams := few[:0]
	for _, stream := range s.streams {
		streams = append(streams, stream)
	}
	slices.SortFunc(streams, func(a, b *Stream) int { return cmp.Compare(a.id, b.id) })
	for _, stream := range streams {
		batch = s.appendNews(batch, stream)
	}
	for len(s.outbox) > 0 && len(batch) < batchBytes {
		batch, s.outbox = appendFrame(batch, datagramFrame, 0, s.outbox[0]), slices.Delete(s.outbox, 0, 1)
	}
	slices.SortFunc(streams, func(a, b *Stream) int {
		return cmp.Or(cmp.Compare(a.urgency, b.urgency), cmp.Compare(a.served, b.served))
	})
	for _, stream := range streams {
		batch = s.appendData(batch, stream)
	}
	if s.pingDue {
		s.pingDue, s.pinged = false, time.Now()
		batch = appendFrame(batch, pingFrame, s.clock(), nil)
		if s.awaited.IsZero() {
			s.awaited = s.pinged
		}
	}
	if len(batch) > 0 {
		s.unanswered = 0
	}
	return batch
}

// appendNews adds what the peer has yet to hear of a stream, other than its data.
func (s *Session) appendNews(batch []byte, stream *Stream) []byte {
	if stream.unannounced {
		batch, stream.unannounced = appendFrame(batch, openFrame, stream.id, nil), false
	}
	switch {
	case stream.closed:
		batch = appendFrame(batch, endFrame, stream.id, nil)
		s.forget(stream)
	case stream.creditDue():
		batch = appendFrame(batch, creditFrame, stream.id, binary.AppendUvarint(nil, uint64(stream.owed)))
		stream.room, stream.owed = stream.room+stream.owed, 0
	}
	return batch
}

func (s *Session) forget(stream *Stream) {
	delete(s.streams, stream.id)
	if stream.isOwn() {
		s.opened--
	}
}

func (s *Session) appendData(batch []byte, stream *Stream) []byte {
	size := min(uint64(len(stream.unsent)), stream.credit, uint64(max(0, batchBytes-len(batch))))
	if size == 0 || stream.closed {
		return batch
	}
	batch = appendFrame(batch, dataFrame, stream.id, stream.unsent[:size])
	s.turn++
	stream.unsent, stream.credit, stream.served = stream.unsent[size:], stream.credit-size, s.turn
	if len(stream.unsent) == 0 {
		stream.changed.Broadcast()
	}
	s.Waiting, s.wrote = true, s.clock()
	s.pingDue = s.pingDue || time.Since(s.pinged) >= pingSpacing
	return batch
}
