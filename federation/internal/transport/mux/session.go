// Package mux carries streams and datagrams over one ordered connection, as QUIC
// does over packets: each stream has credit of its own, and urgent ones go first.
//
// General-purpose multiplexers send in order of arrival, which would leave
// receipts behind a backlog of messages.
package mux

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store/wake"
)

const (
	// maxStreams is how many each end may have open.
	maxStreams      = 64
	queuedDatagrams = 64
	// goodbyeTimeout is how long the peer gets to read why the session ended.
	goodbyeTimeout = time.Second
)

// ClosedError reports a session that one end closed on purpose.
type ClosedError struct {
	Code   uint64
	Remote bool
	Reason string
}

func (e *ClosedError) Error() string { return e.Reason }

// Session is one end of a connection.
type Session struct {
	conn      net.Conn
	dialled   bool
	began     time.Time
	ctx       context.Context
	end       context.CancelCauseFunc
	wake      wake.Signal // wakes the writer
	accepted  chan *Stream
	datagrams chan []byte

	mu      sync.Mutex // guards the streams too
	streams map[uint64]*Stream
	nextID  uint64
	// opened counts this end's streams until their end is sent, and taken the peer's until they are closed.
	opened, taken int
	turn          uint64
	outbox        [][]byte
	liveness
}

// New prepares a session, which does nothing before Run.
func New(conn net.Conn, dialled bool) *Session {
	s := &Session{
		conn: conn, dialled: dialled, began: time.Now(), streams: map[uint64]*Stream{}, nextID: 2,
		wake: wake.NewSignal(), accepted: make(chan *Stream, maxStreams), datagrams: make(chan []byte, queuedDatagrams),
	}
	if dialled {
		s.nextID = 1
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// Run carries frames until the session has ended and the peer has had time to hear why. It leaves the connection open.
func (s *Session) Run() {
	var writing sync.WaitGroup
	writing.Go(s.write)
	s.finish(s.read())
	_ = s.conn.SetDeadline(time.Now())
	writing.Wait()
}

// Context ends with the session. Its cause says why.
func (s *Session) Context() context.Context { return s.ctx }

// Close ends the session and tells the peer why. Only the first call counts.
func (s *Session) Close(code uint64, reason string) {
	s.finish(&ClosedError{Code: code, Reason: reason})
}

func (s *Session) finish(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.end(cause)
	_ = s.conn.SetDeadline(time.Now().Add(goodbyeTimeout))
	for _, stream := range s.streams {
		stream.changed.Broadcast()
	}
}

// Open starts a stream. The peer accepts streams in the order that they were opened.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	if s.opened == maxStreams {
		return nil, fmt.Errorf("%d streams are open already", maxStreams)
	}
	stream := s.newStream(s.nextID)
	stream.unannounced = true
	s.nextID += 2
	s.opened++
	s.wake.Raise()
	return stream, nil
}

// Accept returns the next stream that the peer has opened.
func (s *Session) Accept(ctx context.Context) (*Stream, error) { return receive(ctx, s, s.accepted) }

// ReceiveDatagram returns the next datagram.
func (s *Session) ReceiveDatagram(ctx context.Context) ([]byte, error) {
	return receive(ctx, s, s.datagrams)
}

func receive[T any](ctx context.Context, s *Session, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-s.ctx.Done():
		return value, context.Cause(s.ctx)
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

// SendDatagram keeps the slice. It drops the datagram if too many are waiting, as does the peer.
func (s *Session) SendDatagram(datagram []byte) error {
	if len(datagram) > maxPayloadBytes {
		return errors.New("the datagram is too large")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.outbox) < queuedDatagrams {
		s.outbox = append(s.outbox, datagram)
		s.wake.Raise()
	}
	return nil
}
