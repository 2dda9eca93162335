// Package leanmqtt is just enough of an MQTT 5 client to load a broker, and to hold it to the protocol packet by packet.
package leanmqtt

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
)

// The types of packet, as the high bits of their first byte.
const (
	connect   = 0x10
	connack   = 0x20
	Publish   = 0x30
	Puback    = 0x40
	Pubrec    = 0x50
	Pubrel    = 0x60
	Pubcomp   = 0x70
	subscribe = 0x80
	suback    = 0x90
	goodbye   = 0xE0
)

// Window is how many messages may be unacknowledged in each direction.
const Window = 1024

// Packet is one from the broker. Its body is valid until the next is read.
type Packet struct {
	Type byte
	QoS  byte
	ID   uint16
	Body []byte // a message's payload, or else all after the fixed header

	Topic     []byte
	Duplicate bool
}

// Conn gathers what it sends until it must wait for the broker, or Push is called.
type Conn struct {
	socket net.Conn
	input  *bufio.Reader
	body   []byte
	output []byte
}

// Connect logs in with no name. A lasting session never expires.
func Connect(socket net.Conn, clientID string, lasting bool, bufferBytes int) (c *Conn, resumed bool, err error) {
	c = &Conn{socket: socket, input: bufio.NewReaderSize(socket, bufferBytes)}
	flags, expiry := byte(2), uint32(0)
	if lasting {
		flags, expiry = 0, math.MaxUint32
	}
	body := append(field(nil, "MQTT"), 5, flags, 0, 0, 8, 0x21, Window>>8, Window&0xFF, 0x11)
	c.add(connect, field(binary.BigEndian.AppendUint32(body, expiry), clientID), nil)
	answer, err := c.expect(connack)
	if err == nil && answer[1] != 0 {
		err = fmt.Errorf("the broker refuses the connection with reason 0x%02X", answer[1])
	}
	return c, err == nil && answer[0] == 1, err
}

func field(dst []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(text))), text...)
}

func (c *Conn) add(first byte, head, payload []byte) {
	c.output = append(append(binary.AppendUvarint(append(c.output, first), uint64(len(head)+len(payload))), head...), payload...)
}

func (c *Conn) expect(kind byte) ([]byte, error) {
	packet, err := c.Next()
	if err == nil && packet.Type != kind {
		err = fmt.Errorf("got a packet of type 0x%X, and not 0x%X", packet.Type, kind)
	}
	return packet.Body, err
}

// Subscribe is for a session with no messages waiting.
func (c *Conn) Subscribe(filter string, qos byte) error {
	c.add(subscribe|2, append(field([]byte{0, 1, 0}, filter), qos), nil)
	answer, err := c.expect(suback)
	if err == nil && answer[len(answer)-1] != qos {
		err = fmt.Errorf("the broker answers the subscription with 0x%02X", answer[len(answer)-1])
	}
	return err
}

// Publish gathers a message of QoS 1 or 2.
func (c *Conn) Publish(topic string, qos byte, id uint16, payload []byte) {
	var head [64]byte
	c.add(Publish|qos<<1, append(binary.BigEndian.AppendUint16(field(head[:0], topic), id), 0), payload)
}

// Ack gathers an acknowledgement of one of the four types.
func (c *Conn) Ack(kind byte, id uint16) {
	if kind == Pubrel {
		kind |= 2
	}
	c.output = append(c.output, kind, 2, byte(id>>8), byte(id))
}

// Gathered is how many bytes wait for Push.
func (c *Conn) Gathered() int { return len(c.output) }

// Push sends what was gathered.
func (c *Conn) Push() (err error) {
	if len(c.output) > 0 {
		_, err = c.socket.Write(c.output)
		c.output = c.output[:0]
	}
	return err
}

// Disconnect says goodbye, and waits for the broker to hang up.
func (c *Conn) Disconnect() error {
	c.add(goodbye, nil, nil)
	err := c.Push()
	if err == nil {
		_, err = io.Copy(io.Discard, c.input)
	}
	return err
}

func (c *Conn) pushIfIdle(wanted int) error {
	if c.input.Buffered() < wanted {
		return c.Push()
	}
	return nil
}

// Next reads a packet. A refusal of a message, or of the connection, is an error.
func (c *Conn) Next() (packet Packet, err error) {
	if err := c.pushIfIdle(2); err != nil {
		return packet, err
	}
	first, err := c.input.ReadByte()
	if err != nil {
		return packet, err
	}
	length, err := binary.ReadUvarint(c.input)
	if err != nil || length >= 1<<28 || length < 2 {
		return packet, errors.Join(errors.New("the broker's packet has no usable length"), err)
	}
	c.body = slices.Grow(c.body[:0], int(length))[:length]
	if err = c.pushIfIdle(int(length)); err == nil {
		_, err = io.ReadFull(c.input, c.body)
	}
	packet = Packet{Type: first & 0xF0, QoS: first >> 1 & 3, ID: binary.BigEndian.Uint16(c.body), Body: c.body, Duplicate: first&8 != 0}
	switch {
	case err != nil:
	case packet.Type == Publish:
		err = packet.openMessage()
	case packet.Type == goodbye:
		err = fmt.Errorf("the broker disconnects with reason 0x%02X", c.body[0])
	case (packet.Type == Puback || packet.Type == Pubrec) && length > 2 && c.body[2] >= 0x80:
		err = fmt.Errorf("the broker refuses a message with reason 0x%02X", c.body[2])
	}
	return packet, err
}

func (p *Packet) openMessage() error {
	topicEnd := 2 + int(binary.BigEndian.Uint16(p.Body))
	if p.QoS == 0 || topicEnd+3 > len(p.Body) {
		return errors.New("the broker's message is cut short, or has QoS 0")
	}
	rest := p.Body[topicEnd:]
	p.Topic = p.Body[2:topicEnd]
	length, size := binary.Uvarint(rest[2:])
	if size <= 0 || length > uint64(len(rest)-2-size) {
		return errors.New("the properties of the broker's message are cut short")
	}
	p.ID, p.Body = binary.BigEndian.Uint16(rest), rest[2+size+int(length):]
	return nil
}
