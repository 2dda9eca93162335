package amqp10

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

const (
	// maxFrameBytes is that of AMQP 0-9-1, whose input buffers this protocol shares.
	maxFrameBytes = 128 << 10
	maxChannel    = 2046
	// idleTimeout is twice what the client is told, as the specification advises.
	idleTimeout   = 60 * time.Second
	minIdleMillis = 100
)

// The results of SASL.
const (
	saslOK        = 0
	saslRefused   = 1
	saslTemporary = 4
)

// handshake takes a connection from its first byte to the client's open. If it succeeds, c.client is set.
func (c *connection) handshake() error {
	attempt := auth.Over(c.conn.Socket, "amqp10")
	who, err := c.authenticate(&attempt)
	if err != nil {
		return err
	}
	c.conn.RestartHandshakeTimer()
	if err := c.conn.Write([]byte(wire.ProtocolHeader)); err != nil {
		return err
	}
	c.stage = beforeOpen
	if err := c.expect(wire.FrameAMQP, wire.OpenType); err != nil {
		return err
	}
	c.peer.Read(&c.frame.Fields)
	switch peer := &c.peer; {
	case c.frame.Fields.Err() != nil:
		return c.frame.Fields.Err()
	case peer.MaxFrameBytes < wire.MinFrameBytes:
		return wire.Errorf(wire.InvalidField, "max-frame-size is %d, and the least is %d", peer.MaxFrameBytes, wire.MinFrameBytes)
	case peer.IdleMillis != 0 && peer.IdleMillis < minIdleMillis:
		return wire.Errorf(wire.InvalidField, "idle-time-out is %d ms, and the least is %d", peer.IdleMillis, minIdleMillis)
	}
	// Most clients send the host that they dialled, so only RabbitMQ's prefix chooses a vhost.
	var chosen bool
	if attempt.Vhost, chosen = strings.CutPrefix(c.peer.Hostname, "vhost:"); !chosen {
		attempt.Vhost = broker.DefaultVhost
	}
	attempt.Name, attempt.Properties = c.peer.ContainerID, props.AppendTable(nil, mapping.Table(c.peer.Properties))
	c.reportsFailures = string(c.peer.Properties.Get("product").Text()) == "QpidJMS"
	c.peer.Offered, c.peer.Properties = wire.Value{}, wire.Value{}
	attempt.Close = func(reason string) { c.conn.End(wire.Errorf(wire.ConnectionForced, "%s", reason)) }
	switch c.client, err = c.server.gate.Open(who, attempt); {
	case err == nil, refusal(err) != nil: // the site has no leader, so the client should try again
		return err
	case errors.Is(err, auth.ErrLimit):
		return wire.Errorf(wire.ResourceLimitExceeded, "%v", err)
	case errors.Is(err, auth.ErrNoVhost):
		return wire.Errorf(wire.NotFound, "%v", err)
	}
	return wire.Errorf(wire.UnauthorizedAccess, "%v", err)
}

// authenticate reads up to the header of AMQP itself. A client that skips SASL is whoever its certificate names, or guest.
func (c *connection) authenticate(attempt *auth.Attempt) (*auth.Identity, error) {
	header, err := c.readHeader()
	if err != nil {
		return nil, err
	}
	if header != wire.SASLHeader {
		c.conn.Identified()
		if header == wire.ProtocolHeader {
			if who, err := c.server.gate.Login(c.conn.Context(), *attempt); err == nil {
				return who, nil
			}
		}
		_ = c.conn.Write([]byte(wire.SASLHeader)) // the connection ends either way
		return nil, wire.Errorf(wire.UnauthorizedAccess, "the client must log in with SASL")
	}
	who, err := c.login(attempt)
	if refused := refusal(err); err != nil && refused == nil {
		return nil, err
	}
	outcome := wire.BeginFrame(nil, 0, wire.SASLOutcome)
	switch {
	case err == nil:
		outcome.Ubyte(saslOK)
	case refusal(err).Condition == wire.ResourceLimitExceeded:
		outcome.Ubyte(saslTemporary)
	default:
		outcome.Ubyte(saslRefused)
	}
	c.conn.RestartHandshakeTimer()
	if err := errors.Join(err, c.conn.Write(outcome.EndFrame(0))); err != nil {
		return nil, err
	}
	if header, err = c.readHeader(); err == nil && header != wire.ProtocolHeader {
		_ = c.conn.Write([]byte(wire.ProtocolHeader)) // the connection ends either way
		err = wire.Errorf(wire.FramingError, "the client does not speak AMQP 1.0 after SASL")
	}
	return who, err
}

func (c *connection) login(attempt *auth.Attempt) (*auth.Identity, error) {
	offered := []string{"PLAIN", "ANONYMOUS"}
	if attempt.TLS != nil && len(attempt.TLS.VerifiedChains) > 0 {
		offered = slices.Insert(offered, 0, "EXTERNAL")
	}
	offer := wire.BeginFrame([]byte(wire.SASLHeader), 0, wire.SASLMechanisms)
	offer.Value(wire.Symbols(offered...))
	if err := c.ask(&offer, wire.SASLInit); err != nil {
		return nil, err
	}
	f := &c.frame.Fields
	mechanism, response := string(f.Required().Text()), f.Binary()
	if mechanism == "PLAIN" && response == nil && f.Err() == nil {
		challenge := wire.BeginFrame(nil, 0, wire.SASLChallenge)
		challenge.Binary(nil)
		if err := c.ask(&challenge, wire.SASLResponse); err != nil {
			return nil, err
		}
		response = f.Binary()
	}
	c.conn.Identified()
	if parts := strings.SplitN(string(response), "\x00", 3); mechanism == "PLAIN" && len(parts) == 3 {
		attempt.User, attempt.Password = parts[1], parts[2]
	}
	switch {
	case f.Err() != nil:
		return nil, f.Err()
	case !slices.Contains(offered, mechanism):
		return nil, wire.Errorf(wire.UnauthorizedAccess, "unknown authentication mechanism %.40q; use one of %v", mechanism, offered)
	case mechanism == "PLAIN" && attempt.User+attempt.Password == "":
		return nil, wire.Errorf(wire.UnauthorizedAccess, "no user name or password was given")
	}
	switch who, err := c.server.gate.Login(c.conn.Context(), *attempt); {
	case err == nil:
		return who, nil
	case errors.Is(err, auth.ErrLimit):
		return nil, wire.Errorf(wire.ResourceLimitExceeded, "%v", err)
	default:
		return nil, wire.Errorf(wire.UnauthorizedAccess, "the login with %s was refused: %v", mechanism, err)
	}
}

func (c *connection) readHeader() (string, error) {
	const size = len(wire.ProtocolHeader)
	in := &c.conn.Input
	for len(in.Unread) < size {
		if err := c.readMore(); err != nil {
			return "", err
		}
	}
	header := string(in.Unread[:size])
	in.Unread = in.Unread[size:]
	return header, nil
}

func (c *connection) ask(question *wire.FrameBuilder, answer wire.Descriptor) error {
	if err := c.conn.Write(question.EndFrame(0)); err != nil {
		return err
	}
	return c.expect(wire.FrameSASL, answer)
}

func (c *connection) expect(frameType byte, performative wire.Descriptor) error {
	err := c.nextFrame(frameType)
	if err == nil && c.frame.Performative != performative {
		return wire.Errorf(wire.IllegalState, "expected performative %#x in the handshake, got %#x", performative, c.frame.Performative)
	}
	return err
}

// open makes the server's open. A JMS client must be told in it that a close is about to follow.
func (c *connection) open(failed bool) []byte {
	properties := wire.BeginMap(nil, wire.Unknown)
	for _, pair := range [][2]string{{"product", "Ferry"}, {"version", c.server.options.Version}, {"platform", "Go"}} {
		properties.Symbol(pair[0])
		properties.String(pair[1])
	}
	if failed {
		properties.Symbol("amqp:connection-establishment-failed")
		properties.Bool(true)
	}
	answer := wire.Open{
		ContainerID: "ferry-" + rand.Text(), MaxFrameBytes: maxFrameBytes, ChannelMax: maxChannel, IdleMillis: uint32(idleTimeout.Milliseconds() / 2),
		Offered: wire.Symbols("ANONYMOUS-RELAY", "DELAYED_DELIVERY", sharedSubscriptions), Properties: properties.Finish(),
	}
	return answer.Append(nil)
}
