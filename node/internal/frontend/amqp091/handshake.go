package amqp091

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

// What the server offers. A client may ask for less, and for any heartbeat.
const (
	maxChannels      = 2047
	maxFrameBytes    = 128 << 10
	heartbeatSeconds = 60
)

const handshakeFrameBytes = 40 << 10 // room for the largest token

// header09 opens AMQP 0-9, which is close enough to 0-9-1 that RabbitMQ serves it as that.
const header09 = "AMQP\x01\x01\x00\x09"

// params are what the handshake negotiated.
type params struct {
	channels              uint16
	frameBytes            int
	heartbeat             time.Duration // 0: none
	wantsCancel           bool
	wantsBlocked          bool
	prefetchAppliesAtOnce bool // a change of prefetch reaches running consumers
	needsRefusalPause     bool // see refusalPause
}

func serverProperties(version string) props.Table {
	var capabilities props.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify",
		"connection.blocked", "authentication_failure_close", "per_consumer_qos", "consumer_priorities", "direct_reply_to",
	} {
		capabilities = capabilities.Set(name, true)
	}
	return props.Table{
		{Name: "product", Value: "Ferry"},
		{Name: "version", Value: version},
		{Name: "platform", Value: "Go"},
		{Name: "capabilities", Value: capabilities},
	}
}

// handshake takes a connection from its first byte to open. If it succeeds, c.client is set.
func (c *connection) handshake(s *Server) error {
	if err := c.readProtocolHeader(); err != nil {
		return err
	}
	attempt := auth.Over(c.conn.Socket, "amqp")
	started, err := ask[*wire.ConnectionStartOk](c, &wire.ConnectionStart{
		Minor: 9, Properties: serverProperties(s.options.Version), Mechanisms: mechanisms(attempt), Locales: "en_US",
	})
	if err != nil {
		return err
	}
	c.conn.Identified()
	who, err := c.login(&attempt, started)
	if err != nil {
		return err
	}
	c.conn.RestartHandshakeTimer()
	c.params.wantsCancel = capable(started.Properties, "consumer_cancel_notify")
	c.params.wantsBlocked = capable(started.Properties, "connection.blocked")
	// Celery expects that of any server that does not call itself RabbitMQ.
	product, _ := started.Properties.Get("product")
	c.params.prefetchAppliesAtOnce = product == "py-amqp"
	// amqp091-go names no product if its program sets properties of its own.
	platform, _ := started.Properties.Get("platform")
	c.params.needsRefusalPause = platform == "golang" || product == nil

	tuned, err := ask[*wire.ConnectionTuneOk](c, &wire.ConnectionTune{
		Limits: wire.Limits{Channels: maxChannels, FrameBytes: maxFrameBytes, HeartbeatSeconds: heartbeatSeconds},
	})
	if err != nil {
		return err
	}
	if err := c.params.negotiate(tuned.Limits); err != nil {
		return err
	}

	open, err := expect[*wire.ConnectionOpen](c)
	if err != nil {
		return err
	}
	attempt.Vhost = open.Vhost
	attempt.Close = func(reason string) { c.conn.End(wire.Errorf(wire.ConnectionForced, "%s", reason)) }
	if c.client, err = c.gate.Open(who, attempt); refusal(err) != nil {
		return err
	} else if err != nil {
		return wire.Errorf(wire.NotAllowed, "%v", err)
	}
	c.client.Post(&note{method: &wire.ConnectionOpenOk{}})
	return nil
}

func (c *connection) readProtocolHeader() error {
	for len(c.conn.Input.Unread) < len(wire.ProtocolHeader) {
		if err := c.conn.Fill(false); err != nil {
			return fmt.Errorf("wait for the protocol header: %w", err)
		}
	}
	header := c.conn.Input.Unread[:len(wire.ProtocolHeader)]
	c.conn.Input.Unread = c.conn.Input.Unread[len(header):]
	if string(header) == wire.ProtocolHeader || string(header) == header09 {
		return nil
	}
	err := c.conn.Write([]byte(wire.ProtocolHeader))
	return errors.Join(fmt.Errorf("%w: it began with %q", errWrongProtocol, header), err)
}

func ask[Answer wire.Method](c *connection, question wire.Method) (answer Answer, err error) {
	if err := c.writeNow(question); err != nil {
		return answer, err
	}
	return expect[Answer](c)
}

func expect[Wanted wire.Method](c *connection) (none Wanted, err error) {
	for {
		frame, ok, err := cutFrame(&c.conn.Input, c.params.frameBytes)
		switch {
		case err != nil:
			return none, err
		case !ok:
			if err := c.conn.Fill(false); err != nil {
				return none, fmt.Errorf("wait for the handshake: %w", err)
			}
			continue
		case frame.Type == wire.FrameHeartbeat:
			continue
		case frame.Type != wire.FrameMethod || frame.Channel != 0:
			return none, wire.Errorf(wire.UnexpectedFrame, "only methods on channel 0 may come before connection.open")
		}
		method, err := c.parse(frame)
		if err != nil {
			return none, err
		}
		switch method := method.(type) {
		case Wanted:
			return method, nil
		case *wire.ConnectionClose:
			return none, errClientClosed
		}
		return none, wire.Errorf(wire.CommandInvalid, "%v is out of place in the handshake", c.method)
	}
}

func capable(clientProperties props.Table, name string) bool {
	value, _ := clientProperties.Get("capabilities")
	capabilities, _ := value.(props.Table)
	value, _ = capabilities.Get(name)
	return value == true
}

func (t *params) negotiate(asked wire.Limits) error {
	channels, frameBytes := cmp.Or(asked.Channels, maxChannels), cmp.Or(asked.FrameBytes, maxFrameBytes)
	if channels > maxChannels {
		return wire.Errorf(wire.NotAllowed, "negotiated channel_max = %d is higher than the maximum of %d", channels, maxChannels)
	}
	if frameBytes < wire.MinFrameBytes || frameBytes > maxFrameBytes {
		return wire.Errorf(wire.NotAllowed, "negotiated frame_max = %d is not between %d and %d", frameBytes, wire.MinFrameBytes, maxFrameBytes)
	}
	t.channels, t.frameBytes, t.heartbeat = channels, int(frameBytes), time.Duration(asked.HeartbeatSeconds)*time.Second
	return nil
}
