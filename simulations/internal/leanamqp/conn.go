// Package leanamqp is an AMQP 0-9-1 client for generating load. It only
// publishes with confirms and consumes with acknowledgements, and allocates
// nothing per message, so that a benchmark measures the broker and not its client.
package leanamqp

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
)

const (
	frameMethod = 1
	frameHeader = 2
	frameBody   = 3
	frameBeat   = 8
	frameEnd    = 0xCE

	framePrefixBytes = 7
	minFrameBytes    = 4096
	maxFrameBytes    = 128 << 10
	bufferBytes      = 2 * maxFrameBytes

	// workChannel is the one channel that a connection opens.
	workChannel = 1
)

// method is a class number and a method number, as they lie on the wire.
type method uint32

const (
	connectionStart   method = 10<<16 | 10
	connectionStartOK method = 10<<16 | 11
	connectionTune    method = 10<<16 | 30
	connectionTuneOK  method = 10<<16 | 31
	connectionOpen    method = 10<<16 | 40
	connectionClose   method = 10<<16 | 50
	channelOpen       method = 20<<16 | 10
	channelClose      method = 20<<16 | 40
	basicQos          method = 60<<16 | 10
	basicConsume      method = 60<<16 | 20
	basicCancel       method = 60<<16 | 30
	basicPublish      method = 60<<16 | 40
	basicDeliver      method = 60<<16 | 60
	basicAck          method = 60<<16 | 80
	basicNack         method = 60<<16 | 120
	confirmSelect     method = 85<<16 | 10
)

var (
	wire         = binary.BigEndian
	errMalformed = errors.New("the broker sent a malformed frame")
)

// conn is one connection with one open channel.
type conn struct {
	socket     net.Conn
	in         *bufio.Reader
	out        []byte
	frameBytes int
}

// Login says who connects, and to which vhost.
type Login struct{ User, Password, Vhost string }

// open logs in, and asks for no heartbeats.
func open(socket net.Conn, login Login) (*conn, error) {
	c := &conn{socket: socket, in: bufio.NewReaderSize(socket, bufferBytes), out: []byte("AMQP\x00\x00\x09\x01")}
	if _, err := c.await(connectionStart); errors.Is(err, errMalformed) {
		return nil, errors.New("what listens there does not speak AMQP 0-9-1")
	} else if err != nil {
		return nil, err
	}
	const yes = "t\x01"
	capabilities := long(short("authentication_failure_close") + yes + short("consumer_cancel_notify") + yes)
	properties, response := long(short("capabilities")+"F"+capabilities), long("\x00"+login.User+"\x00"+login.Password)
	c.out = appendMethod(c.out, 0, connectionStartOK, []byte(properties+short("PLAIN")+response+short("en_US")))
	tune, err := c.await(connectionTune)
	if err != nil {
		return nil, err
	}
	if len(tune) < 8 {
		return nil, errMalformed
	}
	c.frameBytes = maxFrameBytes
	if offered := wire.Uint32(tune[2:]); offered != 0 && offered < maxFrameBytes {
		c.frameBytes = max(int(offered), minFrameBytes)
	}
	limits := wire.AppendUint32(wire.AppendUint16(nil, workChannel), uint32(c.frameBytes))
	c.out = appendMethod(c.out, 0, connectionTuneOK, wire.AppendUint16(limits, 0))
	if err := c.call(0, connectionOpen, short(login.Vhost)+"\x00\x00"); err != nil {
		return nil, err
	}
	return c, c.call(workChannel, channelOpen, "\x00")
}

// call sends a method and awaits its "ok", which always has the next number.
func (c *conn) call(channel uint16, request method, arguments string) error {
	c.out = appendMethod(c.out, channel, request, []byte(arguments))
	_, err := c.await(request + 1)
	return err
}

func (c *conn) await(want method) (arguments []byte, err error) {
	if err := c.flush(); err != nil {
		return nil, err
	}
	got, arguments, err := c.readMethod()
	if err == nil && got != want {
		err = unexpected(got)
	}
	return arguments, err
}

func (c *conn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.socket.Write(c.out)
	c.out = c.out[:0]
	return err
}

// readFrame returns a payload that is valid until the next read.
func (c *conn) readFrame(kind byte, leastBytes int) ([]byte, error) {
	prefix, err := c.in.Peek(framePrefixBytes)
	for err == nil && prefix[0] == frameBeat && kind != frameBeat {
		if _, err = c.in.Discard(framePrefixBytes + 1); err == nil {
			prefix, err = c.in.Peek(framePrefixBytes)
		}
	}
	if err != nil {
		return nil, err
	}
	size := wire.Uint32(prefix[3:])
	if prefix[0] != kind || size > maxFrameBytes || int(size) < leastBytes {
		return nil, errMalformed
	}
	frame, err := c.in.Peek(framePrefixBytes + int(size) + 1)
	if err != nil {
		return nil, err
	}
	if frame[len(frame)-1] != frameEnd {
		return nil, errMalformed
	}
	_, err = c.in.Discard(len(frame))
	return frame[framePrefixBytes : len(frame)-1], err
}

// readMethod turns the broker's closing of the channel or connection into an error.
func (c *conn) readMethod() (method, []byte, error) {
	payload, err := c.readFrame(frameMethod, 4)
	if err != nil {
		return 0, nil, err
	}
	got, arguments := method(wire.Uint32(payload)), payload[4:]
	if got != connectionClose && got != channelClose {
		return got, arguments, nil
	}
	if len(arguments) < 3 || len(arguments) < 3+int(arguments[2]) {
		return 0, nil, errMalformed
	}
	return 0, nil, fmt.Errorf("closed by the broker: %d %s", wire.Uint16(arguments), arguments[3:3+int(arguments[2])])
}

// goodbye sends what is buffered and asks to close. The broker has dealt with all of it once it agrees.
func (c *conn) goodbye() error {
	const success = "\x00\xc8\x00\x00\x00\x00\x00"
	c.out = appendMethod(c.out, 0, connectionClose, []byte(success))
	return c.flush()
}

func unexpected(got method) error {
	if got == basicCancel {
		return errors.New("the broker cancelled the consumer; was its queue deleted?")
	}
	return fmt.Errorf("the broker sent the unexpected method %d.%d", got>>16, got&0xffff)
}

func appendFrame(out []byte, kind byte, channel uint16, payload []byte) []byte {
	out = wire.AppendUint32(wire.AppendUint16(append(out, kind), channel), uint32(len(payload)))
	return append(append(out, payload...), frameEnd)
}

func appendMethod(out []byte, channel uint16, m method, arguments []byte) []byte {
	return appendFrame(out, frameMethod, channel, append(wire.AppendUint32(nil, uint32(m)), arguments...))
}

func long(text string) string { return string(wire.AppendUint32(nil, uint32(len(text)))) + text }

// short encodes a name of at most 255 bytes.
func short(name string) string { return string([]byte{byte(len(name))}) + name }
