package amqp091

import (
	"bytes"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/scratch"
)

// maxAssemblingBytes bounds the unfinished messages on all of a connection's channels.
const maxAssemblingBytes = 2 * message.MaxBodyBytes

type contentPart int

const (
	nothing contentPart = iota
	contentHeader
	contentBody
)

// incoming is the message that a channel is in the middle of publishing. A
// message whose frames arrive in one read is never copied here.
type incoming struct {
	broker.Publication
	awaits           contentPart
	assembled        []byte // the body, if it comes in several frames
	bodyBytes        int
	reservedBytes    int  // its share of the connection's assemblingBytes
	reservedInBroker bool // those bytes are reserved there too
}

func (in *incoming) start(arguments []byte) error {
	publish, err := wire.ParsePublish(arguments)
	if err != nil {
		return err
	}
	if publish.Immediate {
		return wire.Errorf(wire.NotImplemented, "immediate=true")
	}
	// The names usually repeat, and comparing allocates nothing.
	if in.Exchange != string(publish.Exchange) {
		in.Exchange = string(publish.Exchange)
	}
	if in.Key != string(publish.Key) {
		in.Key = string(publish.Key)
	}
	in.Mandatory, in.awaits = publish.Mandatory, contentHeader
	return nil
}

func (c *connection) handleHeader(ch *channel, payload []byte) error {
	in := &ch.incoming
	if in.awaits != contentHeader {
		return wire.Errorf(wire.UnexpectedFrame, "a content header came that no basic.publish announced")
	}
	bodyBytes, properties, err := wire.ParseContentHeader(payload)
	if err != nil {
		return err
	}
	summary, err := props.Scan(properties)
	if err != nil {
		return wire.Errorf(wire.FrameError, "cannot decode the message's properties: %v", err)
	}
	if err := c.client.CheckSize(bodyBytes); err != nil {
		return err
	}
	in.bodyBytes, in.reservedBytes = int(bodyBytes), int(bodyBytes)+len(properties)
	if c.assemblingBytes += in.reservedBytes; c.assemblingBytes > maxAssemblingBytes {
		return wire.Errorf(wire.ResourceError, "unfinished messages on this connection exceed %d bytes; finish one before starting the next", maxAssemblingBytes)
	}
	if c.assemblingBytes > broker.UnreservedBytes {
		if err := c.flush(); err != nil || ch.inBroker == nil {
			return err
		}
		if err := c.client.Reserve(c.ctx, in.reservedBytes); err != nil {
			return err
		}
		in.reservedInBroker = true
	}
	c.endBorrowing()
	c.borrower = ch
	in.Properties, in.Persistent, in.awaits = properties, summary.Persistent, contentBody
	if bodyBytes == 0 {
		return c.publish(ch)
	}
	return nil
}

func (c *connection) handleBody(ch *channel, payload []byte) error {
	in := &ch.incoming
	received := len(in.Body) + len(payload)
	switch {
	case in.awaits != contentBody:
		return wire.Errorf(wire.UnexpectedFrame, "a content body came that no content header announced")
	case received > in.bodyBytes:
		return wire.Errorf(wire.FrameError, "the body is longer than the %d bytes that its header announced", in.bodyBytes)
	case len(payload) == in.bodyBytes:
		in.Body = payload
	default:
		in.assembled = scratch.Append(in.assembled, payload, in.bodyBytes)
		in.Body = in.assembled
	}
	if received < in.bodyBytes {
		return nil
	}
	return c.publish(ch)
}

// endBorrowing lets the input buffer be reused.
func (c *connection) endBorrowing() {
	if ch := c.borrower; ch != nil {
		ch.incoming.Properties, c.borrower = bytes.Clone(ch.incoming.Properties), nil
	}
}

func (c *connection) endMessage(ch *channel) {
	if c.borrower == ch {
		c.borrower = nil
	}
	in := &ch.incoming
	if c.assemblingBytes -= in.reservedBytes; in.reservedInBroker {
		c.unreleasedBytes, in.reservedInBroker = c.unreleasedBytes+in.reservedBytes, false
	}
	in.Properties, in.Body, in.assembled, in.reservedBytes, in.awaits = nil, nil, nil, 0, nothing
}
