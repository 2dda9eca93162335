package mqtt

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/session"
)

const (
	maxConnectBytes = 512 << 10 // every field at its longest
	maxPacketBytes  = message.MaxBodyBytes
	receiveMaximum  = 1024 // in each direction
	maxAliases      = 64   // likewise

	maxClientIDBytes = 1024
	queuePrefix      = "amq.mqtt."
)

// handshake admits a client, and returns the first packets for it.
func (r *reader) handshake() (greeting []byte, err error) {
	var connect wire.Connect
	packet, err := r.firstPacket()
	if err == nil {
		err = connect.Decode(packet)
	}
	if r.negotiate(&connect); err != nil {
		return nil, err
	}
	r.conn.Identified()
	granted := wire.Properties{ReceiveMaximum: receiveMaximum, TopicAliasMaximum: maxAliases}
	switch {
	case connect.Properties.Has(wire.AuthenticationMethod):
		return nil, wire.Errorf(wire.BadAuthenticationMethod, "there is no enhanced authentication; send a password, or a token as the password")
	case len(r.clientID) > maxClientIDBytes:
		return nil, wire.Errorf(wire.ClientIDNotValid, "a client identifier has at most %d bytes", maxClientIDBytes)
	case r.clientID == "" && r.legacy:
		return nil, wire.Errorf(wire.ClientIDNotValid, "MQTT 3.1 needs a client identifier")
	case r.clientID == "" && r.version == wire.V311 && !connect.CleanStart:
		return nil, wire.Errorf(wire.ClientIDNotValid, "a session that lasts needs a client identifier")
	case r.clientID == "":
		r.clientID = "ferry" + rand.Text()[:18]
		granted.AssignedClientID = r.clientID
	}
	keepAlive := time.Duration(connect.KeepAlive) * time.Second
	if most := r.server.options.MaxKeepAlive; most > 0 && r.version == wire.V5 && (keepAlive == 0 || keepAlive > most) {
		keepAlive, granted.ServerKeepAlive = most, uint16(most/time.Second)
	}
	r.conn.ReadTimeout = keepAlive * 3 / 2
	if longest := r.server.sessions.Longest(); lifetimeOf(&connect) > longest {
		granted.SessionExpiry = uint32(min(max(longest/time.Second, 1), math.MaxUint32))
	}
	if err := r.openSession(&connect); err != nil {
		return nil, err
	}
	r.input.maxBytes = min(r.client.MaxBodyBytes()+broker.UnreservedBytes, maxPacketBytes) // with room for a topic and properties
	granted.MaximumPacketSize = uint32(r.input.maxBytes)
	if err := r.resumeSubscriptions(); err != nil {
		r.session.Disconnect(broker.Disconnection{Quietly: true})
		r.session = nil
		return nil, err
	}
	// MQTT 3.1 has no flag for a resumed session.
	greeting = wire.AppendConnack(nil, r.version, r.session.Resumed && !r.legacy, wire.Success, &granted)
	for _, id := range r.window.resume(r.session.PacketIDs) {
		greeting = wire.AppendAck(greeting, r.version, wire.TypePubrel, id, wire.Success, "")
	}
	r.session.Subscriptions, r.session.PacketIDs = nil, nil
	return greeting, nil
}

func (r *reader) firstPacket() (wire.Packet, error) {
	for {
		packet, ok, err := r.input.cut()
		if packet.Type != wire.TypeConnect && (ok || len(r.input.Unread) > 0) {
			return packet, wire.Errorf(wire.ProtocolError, "the first packet is not a CONNECT")
		}
		if err == nil && !ok {
			err = r.conn.Fill(false)
		}
		if ok || err != nil {
			return packet, err
		}
	}
}

func (r *reader) negotiate(connect *wire.Connect) {
	asked := &connect.Properties
	r.clientID, r.input.takesDup = connect.ClientID, connect.Legacy
	r.params = params{
		version: connect.Version, legacy: connect.Legacy, bridge: connect.Bridge, lasting: lifetimeOf(connect) > 0,
		maxPacketBytes:   int(min(cmp.Or(asked.MaximumPacketSize, math.MaxInt32), math.MaxInt32)),
		aliases:          min(int(asked.TopicAliasMaximum), maxAliases),
		wantsProblemInfo: asked.ProblemInfo == 1 || !asked.Has(wire.RequestProblemInfo),
	}
	r.window.limit = min(int(cmp.Or(asked.ReceiveMaximum, receiveMaximum)), receiveMaximum)
}

func lifetimeOf(connect *wire.Connect) time.Duration {
	if connect.Version == wire.V311 && !connect.CleanStart {
		return session.Forever
	}
	return interval(connect.Properties.SessionExpiry)
}

func interval(seconds uint32) time.Duration {
	if seconds == math.MaxUint32 {
		return session.Forever
	}
	return time.Duration(seconds) * time.Second
}

func (r *reader) openSession(connect *wire.Connect) error {
	storedWill, err := r.willOf(connect.Will)
	if err != nil {
		return err
	}
	c := r.connection
	attempt := auth.Over(c.conn.Socket, "mqtt")
	attempt.Vhost, attempt.User, attempt.Password, attempt.Name = broker.DefaultVhost, connect.User, connect.Password, c.clientID
	if colon := strings.LastIndexByte(connect.User, ':'); colon >= 0 {
		attempt.Vhost, attempt.User = connect.User[:colon], connect.User[colon+1:]
	}
	attempt.Close = func(reason string) { c.conn.End(wire.Errorf(wire.AdministrativeAction, "%s", reason)) }
	who, err := c.server.gate.Login(c.ctx, attempt)
	if err == nil {
		c.client, err = c.server.gate.Open(who, attempt)
	}
	if err != nil {
		return err
	}
	c.session, err = c.server.sessions.Connect(c.ctx, c.client, broker.ConnectSpec{
		Name: sessionName(who.User, c.clientID), Fresh: connect.CleanStart, Lifetime: lifetimeOf(connect),
		Will: storedWill, Prefetch: c.window.limit,
		Evict: func() {
			c.stopSoon(wire.Errorf(wire.SessionTakenOver, "another connection has the same client identifier"))
		},
	})
	return err
}

// sessionName has the user in it, so that nobody reaches another user's session. It fits a queue's name.
func sessionName(user, clientID string) string {
	name := queuePrefix + url.PathEscape(user) + "/" + clientID
	if len(name) < maxShortBytes {
		return name
	}
	sum := fmt.Sprintf("~%x", sha256.Sum256([]byte(name)))
	start := strings.ToValidUTF8(name[:maxShortBytes-len(sum)], "")
	return start + strings.Repeat("~", maxShortBytes-len(sum)-len(start)) + sum // longer than any name that was not cut
}

func (r *reader) willOf(will *wire.Publish) (*session.Will, error) {
	if will == nil {
		return nil, nil
	}
	exchange, key, err := r.server.address(will.Topic)
	if err != nil || exchange == "" {
		return nil, wire.Errorf(wire.TopicNameInvalid, "the will's topic cannot be published to")
	}
	properties, err := r.server.appendProperties(nil, will)
	return &session.Will{
		Delay: time.Duration(will.Properties.WillDelay) * time.Second,
		Message: message.Message{
			Exchange: exchange, Key: key, Persistent: will.QoS > 0, Retain: will.Retain, Properties: properties, Body: bytes.Clone(will.Payload),
		},
	}, err
}
