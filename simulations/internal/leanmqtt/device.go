package leanmqtt

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"math"
	"net"
)

// Suback is the type of the answer to Request.
const Suback = suback

const (
	retainFlag    = 0x01
	retainedWill  = 0x04 | 1<<3 | 0x20 // a will, at QoS 1, retained
	namedUser     = 0xC0
	leaveWithWill = 0x04
)

// Device is a client whose session never expires. It leaves a retained will unless WillTopic is empty.
type Device struct {
	ClientID, User, Password string
	WillTopic, Will          string
}

// Connect logs the device in.
func (d Device) Connect(socket net.Conn) (*Conn, error) {
	c := &Conn{socket: socket, input: bufio.NewReader(socket)}
	flags, payload := byte(namedUser), field(nil, d.ClientID)
	if d.WillTopic != "" {
		flags, payload = flags|retainedWill, field(field(append(payload, 0), d.WillTopic), d.Will)
	}
	head := binary.BigEndian.AppendUint32(append(field(nil, "MQTT"), 5, flags, 0, 0, 5, 0x11), math.MaxUint32)
	c.add(connect, head, field(field(payload, d.User), d.Password))
	answer, err := c.expect(connack)
	if err == nil && answer[1] != 0 {
		err = fmt.Errorf("the broker refuses the connection with reason 0x%02X", answer[1])
	}
	return c, err
}

// Request gathers a subscription at QoS 1 that wants no retained values. Messages may come before its answer.
func (c *Conn) Request(filter string, id uint16) {
	const noRetained = 2 << 4
	c.add(subscribe|2, append(field([]byte{byte(id >> 8), byte(id), 0}, filter), 1|noRetained), nil)
}

// Retain gathers a retained message of QoS 1.
func (c *Conn) Retain(topic string, id uint16, payload []byte) {
	c.add(Publish|1<<1|retainFlag, append(binary.BigEndian.AppendUint16(field(nil, topic), id), 0), payload)
}

// Abandon gathers a goodbye that asks for the will to be published. The broker then hangs up.
func (c *Conn) Abandon() { c.add(goodbye, []byte{leaveWithWill}, nil) }
