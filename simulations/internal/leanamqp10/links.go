package leanamqp10

import (
	"errors"
	"net"
)

// Sender keeps at most a window of messages unsettled.
type Sender struct {
	*conn
	window, sent, settled int64
	creditEnd, windowEnd  uint32 // the first delivery that the link, and the session, have no room for
}

// NewSender takes over a socket.
func NewSender(socket net.Conn, user, password, address string, window int) (*Sender, error) {
	c, err := dial(socket, user, password, list(attach, variable(0xb1, "lean"), number(0), no, null, null, list(source), list(target, variable(0xb1, address)), null, null, number(0)))
	return &Sender{conn: c, window: int64(window)}, err
}

// Publish gathers a message, which must fit one frame.
func (s *Sender) Publish(body []byte) error {
	id := uint32(s.sent)
	for s.sent-s.settled >= s.window || int32(s.creditEnd-id) <= 0 || int32(s.windowEnd-id) <= 0 {
		if err := s.await(); err != nil {
			return err
		}
	}
	start := len(s.out)
	s.out = be.AppendUint32(append(s.out, "\x00\x00\x00\x00\x02\x00\x00\x00\x00\x53\x14\xc0\x0f\x05\x43\x70"...), id)
	s.out = be.AppendUint32(append(s.out, 0xa0, 4), id)
	s.out = be.AppendUint32(append(s.out, "\x43\x42\x00\x53\x70\xc0\x02\x01\x41\x00\x53\x75\xb0"...), uint32(len(body)))
	s.out = append(s.out, body...)
	be.PutUint32(s.out[start:], uint32(len(s.out)-start))
	if s.sent++; len(s.out) >= maxFrameBytes/2 {
		return s.Push()
	}
	return nil
}

// Flush waits until every message has been accepted.
func (s *Sender) Flush() (err error) {
	for err == nil && s.settled < s.sent {
		err = s.await()
	}
	return err
}

func (s *Sender) await() error {
	if err := errors.Join(s.Push(), s.read()); err != nil {
		return err
	}
	switch f := &s.fields; s.performative {
	case flow:
		if s.windowEnd = uint32(max(f[0], 0) + f[1]); f[4] != absent {
			s.creditEnd = uint32(max(f[5], 0) + f[6])
		}
	case disposition:
		if f[4] != accepted {
			return errors.New("the broker did not accept a message")
		}
		s.settled += max(f[2]-f[1], 0) + 1
	}
	return nil
}

// Receiver accepts its messages in ranges.
type Receiver struct {
	*conn
	credit, every      uint32
	count, next        uint32 // the link's delivery count, and the session's next transfer id
	first, last, taken uint32 // the range that has yet to be accepted
}

// NewReceiver takes over a socket. It accepts, and renews its credit, after every so many messages.
func NewReceiver(socket net.Conn, user, password, address string, credit, every int) (*Receiver, error) {
	c, err := dial(socket, user, password, list(attach, variable(0xb1, "lean"), number(0), yes, "\x50\x00", null, list(source, variable(0xb1, address)), list(target)))
	if err != nil {
		return nil, err
	}
	r := &Receiver{conn: c, credit: uint32(credit), every: uint32(every), count: c.initialCount, next: c.firstTransfer}
	return r, r.accept()
}

func (r *Receiver) accept() error {
	if r.taken > 0 {
		r.add(0, list(disposition, yes, number(r.first), number(r.last), yes, list(accepted)))
	}
	r.taken = 0
	r.add(0, list(flow, number(r.next), number(window), number(0), number(window), number(0), number(r.count), number(r.credit)))
	return r.Push()
}

// Next returns a body that is valid until the next call. Only that call lets it be accepted.
func (r *Receiver) Next() (body []byte, err error) {
	if r.taken >= r.every {
		err = r.accept()
	}
	for r.performative = 0; err == nil && r.performative != transfer; {
		err = r.read()
	}
	if err != nil {
		return nil, err
	}
	if r.last = uint32(r.fields[1]); r.taken == 0 {
		r.first = r.last
	}
	r.taken, r.count, r.next = r.taken+1, r.count+1, r.next+1
	for section, rest := byte(0), r.payload; section != dataSection; {
		if section, body, rest = cutDescribed(rest); section == 0 {
			return nil, errMalformed
		}
	}
	return body, nil
}

// Close first accepts what is due.
func (r *Receiver) Close() {
	r.credit = 0
	_ = r.accept() // what stays queued is passed over by the next run
	r.conn.Close()
}
