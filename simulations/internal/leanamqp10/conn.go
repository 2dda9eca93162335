// Package leanamqp10 is an AMQP 1.0 client for generating load. It only sends durable messages that wait for an outcome, and receives
// and accepts them, over one link. It gathers its writes and allocates nothing for a message, so that a benchmark measures the broker.
package leanamqp10

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"
)

// The descriptors that it knows.
const (
	open        = 0x10
	begin       = 0x11
	attach      = 0x12
	flow        = 0x13
	transfer    = 0x14
	disposition = 0x15
	detach      = 0x16
	closing     = 0x18
	accepted    = 0x24
	source      = 0x28
	target      = 0x29
	saslInit    = 0x41
	saslOutcome = 0x44
	dataSection = 0x75
)

const (
	null, yes, no = "\x40", "\x41", "\x42"

	maxFrameBytes = 128 << 10
	window        = math.MaxInt32
	closeTimeout  = 5 * time.Second
)

var (
	be           = binary.BigEndian
	errMalformed = errors.New("the broker sent a frame that this client cannot read")
)

// conn is a connection with one session and one link, all numbered 0.
type conn struct {
	socket net.Conn
	in     *bufio.Reader
	out    []byte

	firstTransfer, initialCount uint32 // where the broker starts its numbers

	// The latest frame. A field is an integer's value, 1 for true, a described value's descriptor, or else absent.
	performative byte
	fields       [10]int64
	payload      []byte
}

const absent = -1

func number(n uint32) string { return string(be.AppendUint32([]byte{0x70}, n)) }

func variable(code byte, text string) string {
	return string(be.AppendUint32([]byte{code}, uint32(len(text)))) + text
}

func list(descriptor byte, fields ...string) string {
	content := be.AppendUint32(nil, uint32(len(fields)))
	for _, field := range fields {
		content = append(content, field...)
	}
	return string([]byte{0, 0x53, descriptor}) + variable(0xd0, string(content))
}

func (c *conn) add(frameType byte, body string) {
	c.out = append(append(be.AppendUint32(c.out, uint32(8+len(body))), 2, frameType, 0, 0), body...)
}

// dial logs in, and attaches a link. It asks for no heartbeats, and sends none.
func dial(socket net.Conn, user, password, link string) (*conn, error) {
	c := &conn{socket: socket, in: bufio.NewReaderSize(socket, 2*maxFrameBytes), out: []byte("AMQP\x03\x01\x00\x00")}
	c.add(1, list(saslInit, variable(0xb3, "PLAIN"), variable(0xb0, "\x00"+user+"\x00"+password)))
	err := c.greet(saslOutcome)
	if err == nil && c.fields[0] != 0 {
		err = errors.New("the broker refused the login")
	}
	if err == nil {
		c.out = append(c.out, "AMQP\x00\x01\x00\x00"...)
		c.add(0, list(open, variable(0xb1, "lean"), null, number(maxFrameBytes)))
		c.add(0, list(begin, null, number(0), number(window), number(window)))
		c.add(0, link)
		err = c.greet(begin)
		c.firstTransfer = uint32(c.fields[1])
	}
	for err == nil && c.performative != attach {
		err = c.read()
		c.initialCount = uint32(c.fields[9])
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return c, nil
}

// greet sends what has gathered, and reads a protocol header and then frames up to a performative.
func (c *conn) greet(last byte) (err error) {
	if err = c.Push(); err == nil {
		_, err = c.in.Discard(8)
	}
	for err == nil && c.performative != last {
		err = c.read()
	}
	return err
}

// Push sends what has gathered.
func (c *conn) Push() (err error) {
	if len(c.out) > 0 {
		_, err = c.socket.Write(c.out)
		c.out = c.out[:0]
	}
	return err
}

// Close waits for the broker to hang up or to say goodbye, so that it has read everything.
func (c *conn) Close() {
	c.add(0, list(closing))
	for err := errors.Join(c.socket.SetDeadline(time.Now().Add(closeTimeout)), c.Push()); err == nil; {
		err = c.read()
	}
	_ = c.socket.Close()
}

// read takes a frame, which is valid until the next.
func (c *conn) read() error {
	header, err := c.in.Peek(8)
	if err != nil {
		return err
	}
	size, offset := int(be.Uint32(header)), 4*int(header[4])
	if size > maxFrameBytes || offset < 8 || offset > size {
		return errMalformed
	}
	frame, err := c.in.Peek(size)
	if err != nil {
		return err
	}
	_, _ = c.in.Discard(size) // it has been peeked
	if c.performative = 0; offset == size {
		return nil
	}
	var content []byte
	if c.performative, content, c.payload = cutDescribed(frame[offset:]); c.performative == 0 {
		return errMalformed
	}
	if c.performative >= detach && c.performative <= closing {
		return fmt.Errorf("the broker ended the link: %q: %w", content, io.EOF)
	}
	for i := range c.fields {
		c.fields[i], content = cutField(content)
	}
	return nil
}

// cut splits off a value that is not described. Of a list it gives the elements.
func cut(src []byte) (content, rest []byte, ok bool) {
	if len(src) == 0 || src[0] < 0x40 {
		return nil, nil, false
	}
	start, size, countBytes := 1, 0, 0
	switch category := src[0] >> 4; {
	case category < 0xa:
		size = 1 << (category - 4) >> 1
	case category%2 == 0 && len(src) >= 2:
		start, size = 2, int(src[1])
	case category%2 == 1 && len(src) >= 5:
		start, size = 5, int(be.Uint32(src[1:]))
	default:
		return nil, nil, false
	}
	if src[0] >= 0xc0 {
		countBytes = start - 1
	}
	if size < countBytes || size > len(src)-start {
		return nil, nil, false
	}
	return src[start+countBytes : start+size], src[start+size:], true
}

// cutDescribed gives a descriptor of 0 for anything but a value with a one-byte descriptor, which is what brokers send.
func cutDescribed(src []byte) (descriptor byte, content, rest []byte) {
	if len(src) > 3 && src[0] == 0 && src[1] == 0x53 {
		if content, rest, ok := cut(src[3:]); ok {
			return src[2], content, rest
		}
	}
	return 0, nil, nil
}

func cutField(src []byte) (value int64, rest []byte) {
	if descriptor, _, rest := cutDescribed(src); descriptor != 0 {
		return int64(descriptor), rest
	}
	content, rest, ok := cut(src)
	switch {
	case !ok || src[0] == null[0] || len(content) > 4:
		return absent, rest
	case src[0] == yes[0]:
		return 1, rest
	}
	for _, digit := range content {
		value = value<<8 | int64(digit)
	}
	return value, rest
}
