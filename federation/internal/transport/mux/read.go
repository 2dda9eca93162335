package mux

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// maxCreditBytes keeps credit from overflowing.
const maxCreditBytes = 1 << 40

// read is the connection's only reader. It waits for no stream, since credit has made room for whatever arrives.
func (s *Session) read() error {
	in := bufio.NewReaderSize(s.conn, 512)
	var buffer []byte
	for {
		kind, number, payload, err := readFrame(in, buffer)
		if err == nil {
			buffer, err = payload, s.handle(kind, number, payload)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) handle(kind byte, number uint64, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch kind {
	case openFrame:
		return s.take(number)
	case dataFrame, creditFrame, endFrame:
		if stream := s.streams[number]; stream != nil && !stream.closed {
			return stream.handle(kind, payload)
		}
	case datagramFrame:
		select {
		case s.datagrams <- bytes.Clone(payload):
		default:
		}
	case pingFrame:
		s.pong, s.pongDue = number, true
		s.wake.Raise()
	case pongFrame:
		s.measure(number)
	case closeFrame:
		return &ClosedError{Code: number, Remote: true, Reason: string(payload)}
	}
	return nil
}

// take ignores a stream that is one too many, and leaves it to its opener's deadline.
func (s *Session) take(id uint64) error {
	if id%2 == s.nextID%2 || s.streams[id] != nil {
		return fmt.Errorf("the peer opened stream %d, which is not its to open", id)
	}
	if s.taken < maxStreams && len(s.streams) < 3*maxStreams {
		s.taken++
		s.accepted <- s.newStream(id) // it has room for all that are taken
	}
	return nil
}

func (s *Stream) handle(kind byte, payload []byte) error {
	switch kind {
	case dataFrame:
		if len(payload) > s.room {
			return fmt.Errorf("the peer sent more on stream %d than it had credit for", s.id)
		}
		s.room -= len(payload)
		s.unread.Write(payload)
	case creditFrame:
		more, size := binary.Uvarint(payload)
		if size <= 0 || more > maxCreditBytes-s.credit {
			return errors.New("the peer gave malformed credit")
		}
		s.credit += more
		s.session.wake.Raise()
	case endFrame:
		s.ended = true
		s.session.forget(s)
	}
	s.changed.Broadcast()
	return nil
}
