package amqp091

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
)

// refusalPause lets amqp091-go begin to wait for a reply before a refusal comes. Its Channel.call chooses where to listen only after
// sending, so after a prompt refusal it may take the channel.open-ok that its automatic recovery awaits, and the channel hangs for good.
const refusalPause = 10 * time.Millisecond

// channel is the reader's state for one AMQP channel.
type channel struct {
	id uint16
	// inBroker is nil once the server has sent channel.close and awaits the answer.
	inBroker  *broker.Channel
	lastQueue string
	incoming  incoming
	// expectsAnswers is set once the client has asked for confirms, returns or a get.
	expectsAnswers bool
	confirms       bool
}

// readFrames handles frames until the connection must end, and returns why.
func (c *connection) readFrames() error {
	for {
		frame, ok, err := cutFrame(&c.conn.Input, c.params.frameBytes)
		switch {
		case ok:
			if err = c.handleFrame(frame); err != nil {
				err = c.fail(c.channels[frame.Channel], err)
			}
		case err == nil:
			err = c.readMore()
		default:
			c.method = 0
			err = c.fail(nil, err)
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) readMore() error {
	if err := c.submit(); err != nil {
		return err
	}
	c.endBorrowing()
	if first := c.blocked.first; first != nil {
		if c.conn.FillDuring(first) {
			return nil
		}
		return c.resume()
	}
	reserved := c.assemblingBytes > broker.UnreservedBytes
	err := c.conn.Fill(reserved)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("missed heartbeats from the client for %v: %w", c.conn.Silence(reserved), err)
	}
	return err
}

// fail deals with an error from c.method, after whatever came before it. It
// closes the channel if that is enough, and otherwise returns the error.
func (c *connection) fail(ch *channel, err error) error {
	if earlier := c.flush(); earlier != nil {
		return earlier
	}
	refused := refusal(err)
	if ch == nil || refused == nil || !refused.Code.ClosesChannel() {
		return err
	}
	if ch.inBroker == nil {
		return nil
	}
	c.closeChannel(ch)
	return c.reply(ch.id, &wire.ChannelClose{Reason: refused.Reason(c.method)})
}

func (c *connection) closeChannel(ch *channel) {
	// Closing a channel withdraws the events that the writer has not yet taken.
	if ch.expectsAnswers {
		c.awaitWriter()
	}
	ch.inBroker.Close()
	ch.inBroker, ch.expectsAnswers = nil, false
	c.endMessage(ch)
}

func (c *connection) handleFrame(frame wire.Frame) error {
	ch := c.channels[frame.Channel]
	switch frame.Type {
	case wire.FrameMethod:
		return c.handleMethodFrame(ch, frame)
	case wire.FrameHeartbeat:
		if frame.Channel == 0 {
			return nil
		}
		c.method = 0
		return wire.Errorf(wire.FrameError, "a heartbeat came on channel %d instead of 0", frame.Channel)
	}
	c.method = wire.IDBasicPublish
	switch {
	case frame.Channel == 0:
		return wire.Errorf(wire.UnexpectedFrame, "content came on channel 0")
	case ch == nil:
		return errNotOpen
	case ch.inBroker == nil:
		return nil
	case frame.Type == wire.FrameHeader:
		return c.handleHeader(ch, frame.Payload)
	}
	return c.handleBody(ch, frame.Payload)
}

var errNotOpen = wire.Errorf(wire.ChannelError, "expected 'channel.open'")

func (c *connection) handleMethodFrame(ch *channel, frame wire.Frame) error {
	id, arguments, err := wire.CutID(frame.Payload)
	if c.method = id; err != nil {
		return err
	}
	if ch != nil && ch.inBroker != nil {
		switch {
		case ch.incoming.awaits != nothing:
			return wire.Errorf(wire.UnexpectedFrame, "expected the content of a basic.publish, got %v", id)
		case id == wire.IDBasicPublish:
			return ch.incoming.start(arguments)
		case id == wire.IDBasicAck:
			ack, err := wire.ParseAck(arguments)
			if err != nil {
				return err
			}
			return c.settle(ch, broker.Settlement{Tag: ack.Tag, Multiple: ack.Multiple, Verdict: queue.Ack})
		}
	}
	method, err := wire.ParseMethod(id, arguments)
	if err != nil {
		return err
	}
	if settlement, ok := rejection(method); ok && ch != nil {
		return c.settle(ch, settlement)
	}
	if err := c.flush(); err != nil {
		return err
	}
	if frame.Channel == 0 {
		return c.handleConnectionMethod(method)
	}
	return c.handleChannelMethod(frame.Channel, method)
}

func rejection(method wire.Method) (settlement broker.Settlement, ok bool) {
	var nack wire.BasicNack
	switch m := method.(type) {
	case *wire.BasicNack:
		nack = *m
	case *wire.BasicReject:
		nack = wire.BasicNack{Tag: m.Tag, Requeue: m.Requeue}
	default:
		return settlement, false
	}
	settlement = broker.Settlement{Tag: nack.Tag, Multiple: nack.Multiple, Verdict: queue.Discard}
	if nack.Requeue {
		settlement.Verdict = queue.Requeue
	}
	return settlement, true
}

func (c *connection) handleConnectionMethod(method wire.Method) error {
	switch method := method.(type) {
	case *wire.ConnectionClose:
		return errClientClosed
	case *wire.ConnectionUpdateSecret:
		if err := c.gate.Renew(c.ctx, c.client, method.Secret); err != nil {
			return wire.Errorf(wire.NotAllowed, "New secret was refused: %v", err)
		}
		return c.reply(0, &wire.ConnectionUpdateSecretOk{})
	}
	return wire.Errorf(wire.CommandInvalid, "%v is not expected on channel 0 of an open connection", c.method)
}

func (c *connection) handleChannelMethod(id uint16, method wire.Method) error {
	ch := c.channels[id]
	if ch != nil && ch.inBroker != nil && ch.inBroker.TimedOut() {
		ch.expectsAnswers = true // so that the writer's channel.close is not withdrawn
		c.closeChannel(ch)
	}
	switch method.(type) {
	case *wire.ChannelOpen:
		if ch != nil {
			return wire.Errorf(wire.ChannelError, "second 'channel.open' seen")
		}
		if id > c.params.channels {
			return wire.Errorf(wire.NotAllowed, "channel %d is beyond the negotiated channel_max of %d", id, c.params.channels)
		}
		inBroker, err := c.client.OpenChannel(int(id))
		if err != nil {
			return wire.Errorf(wire.NotAllowed, "%v", err)
		}
		c.channels[id] = &channel{id: id, inBroker: inBroker}
		return c.reply(id, &wire.ChannelOpenOk{})
	case *wire.ChannelClose:
		// If both sides close at once, the channel lasts until the client's close-ok.
		if ch != nil && ch.inBroker != nil {
			c.closeChannel(ch)
			delete(c.channels, id)
		}
		return c.reply(id, &wire.ChannelCloseOk{})
	case *wire.ChannelCloseOk:
		if ch == nil || ch.inBroker == nil {
			delete(c.channels, id)
			return nil
		}
	}
	switch {
	case ch == nil:
		return errNotOpen
	case ch.inBroker == nil:
		return nil
	}
	answer, err := c.perform(ch, method)
	if err != nil && c.params.needsRefusalPause {
		time.Sleep(refusalPause)
	}
	if err != nil || answer == nil {
		return err
	}
	return c.reply(id, answer)
}
