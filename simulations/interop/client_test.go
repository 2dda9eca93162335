//go:build interop

package interop

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"
)

const capabilities = `{"consumer_cancel_notify":true,"basic.nack":true,"publisher_confirms":true}`

// event is a method that a broker sent.
type event struct {
	channel uint16
	name    string
	values  words
}

// client is one connection. It has no goroutine: frames are read only while a call waits for its reply.
type client struct {
	t        *testing.T
	socket   net.Conn
	input    *bufio.Reader
	server   string // the server's properties
	closed   bool
	channels map[uint16]*channelState // those that are open
	events   []event
}

type channelState struct {
	unsettled   []uint64        // delivery tags, oldest first
	noAck       map[string]bool // by consumer tag; "" is the latest basic.get
	confirming  bool
	published   uint64
	unconfirmed []uint64
}

func dial(t *testing.T, address string) *client {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	must(t, err)
	c := &client{t: t, socket: socket, input: bufio.NewReader(socket), channels: map[uint16]*channelState{}}
	c.write([]byte("AMQP\x00\x00\x09\x01"))
	c.server = c.read().values["server"]
	c.write(frame{methodFrame, 0, startOK()}.append(nil))
	tune := c.read().values
	delete(tune, "heartbeat")
	c.write(encodeMethod(0, "connection.tune-ok", tune))
	c.call(0, "connection.open", words{"vhost": "/"})
	return c
}

func startOK() []byte {
	payload := appendField([]byte{0, 10, 0, 11}, field{kind: "table"}, words{"capabilities": capabilities})
	return append(appendLong(append(payload, "\x05PLAIN"...), []byte("\x00guest\x00guest")), "\x05en_US"...)
}

func (c *client) write(frames []byte) {
	must(c.t, c.socket.SetDeadline(time.Now().Add(patience)))
	_, err := c.socket.Write(frames)
	must(c.t, err)
}

func (c *client) readPayload(kind byte) (uint16, decoder) {
	f, err := readFrame(c.input)
	must(c.t, err)
	if f.kind != kind {
		c.t.Fatalf("got a frame of type %d, want %d", f.kind, kind)
	}
	return f.channel, f.payload
}

func (c *client) read() event {
	channel, payload := c.readPayload(methodFrame)
	name, values := decodeMethod(payload)
	if hasContent(name) {
		_, header := c.readPayload(headerFrame)
		for size := decodeProperties(header, values); len(values["body"]) < size; {
			_, part := c.readPayload(bodyFrame)
			values["body"] += string(part)
		}
	}
	return event{channel, name, values}
}

// call sends a method, opening its channel if need be. It returns the reply, or the close that came in its place.
// All else that arrives meanwhile is added to events.
func (c *client) call(channel uint16, name string, values words) (reply event) {
	if channel != 0 && c.channels[channel] == nil {
		c.channels[channel] = &channelState{noAck: map[string]bool{}}
		c.call(channel, "channel.open", nil)
	}
	if c.closed {
		return event{}
	}
	c.channels[channel].sending(name, values)
	c.write(encodeMethod(channel, name, values))
	for hasReply(name, values) {
		e := c.read()
		c.received(e)
		isReply := e.name == name+"-ok" || e.name == "basic.get-empty" || e.name == "channel.close"
		if c.closed || e.channel == channel && isReply {
			return e
		}
		c.record(e)
	}
	return event{}
}

func (s *channelState) sending(name string, values words) {
	switch name {
	case "confirm.select":
		s.confirming = true
	case "basic.publish":
		if s.confirming {
			s.published++
			s.unconfirmed = append(s.unconfirmed, s.published)
		}
	case "basic.consume", "basic.get":
		s.noAck[values["consumer"]] = values.has("no-ack")
	case "basic.recover":
		s.unsettled = nil
	case "basic.ack", "basic.nack", "basic.reject":
		takeTags(&s.unsettled, values)
	}
}

func (c *client) received(e event) {
	switch e.name {
	case "connection.close", "connection.close-ok":
		if e.name == "connection.close" {
			c.write(encodeMethod(0, "connection.close-ok", nil))
		}
		c.socket.Close()
		c.closed = true
		clear(c.channels)
	case "channel.close":
		c.write(encodeMethod(e.channel, "channel.close-ok", nil))
		delete(c.channels, e.channel)
	case "channel.close-ok":
		delete(c.channels, e.channel)
	case "basic.deliver", "basic.get-ok":
		if s := c.channels[e.channel]; s != nil && !s.noAck[e.values["consumer"]] {
			s.unsettled = append(s.unsettled, e.values.number("tag"))
		}
	}
}

// record gives each confirmed publish an event of its own, because a broker may group confirms as it likes.
func (c *client) record(e event) {
	var confirmed []uint64
	if s := c.channels[e.channel]; s != nil && (e.name == "basic.ack" || e.name == "basic.nack") {
		confirmed = takeTags(&s.unconfirmed, e.values)
	}
	for _, tag := range confirmed {
		c.events = append(c.events, event{e.channel, e.name, words{"tag": fmt.Sprint(tag)}})
	}
	if len(confirmed) == 0 && e.name != "" {
		c.events = append(c.events, e)
	}
}

// takeTags removes and returns the tags that an ack, nack or reject covers.
func takeTags(tags *[]uint64, values words) (taken []uint64) {
	last := values.number("tag")
	*tags = slices.DeleteFunc(*tags, func(tag uint64) bool {
		covered := tag == last || values.has("multiple") && (tag < last || last == 0)
		if covered {
			taken = append(taken, tag)
		}
		return covered
	})
	return taken
}

func (c *client) close() {
	if !c.closed {
		c.call(0, "connection.close", words{"code": "200"})
	}
}
