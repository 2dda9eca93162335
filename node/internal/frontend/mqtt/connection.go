package mqtt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

const (
	// maxNotes bounds the answers that a client has not read.
	maxNotes       = 32
	maxReasonBytes = 400
)

// params are what the CONNECT negotiated.
type params struct {
	version          wire.Version
	legacy           bool // MQTT 3.1, which is served as 3.1.1
	bridge           bool
	lasting          bool // the session outlasts it
	maxPacketBytes   int
	aliases          int // that the client takes
	wantsProblemInfo bool
}

// connection is what the reader and the writer share.
type connection struct {
	server *Server
	conn   *frontend.Conn  // ended with a *wire.Error, if the client is to be told why
	ctx    context.Context // of conn

	params
	clientID         string
	client           *broker.Client
	session          *broker.Connection
	lostSubscription bool // the session had a subscription that it may have no longer

	subscriptions  subscriptions
	window         window
	aheadReader    aheadReader
	notes          frontend.Slots
	pendingPubacks atomic.Int32
}

// note is packets that the reader has encoded for the writer.
type note struct {
	packets []byte
	pubacks int32
	counted bool // in notes
	alive   bool // the client has been heard from while it is blocked
	gone    bool // it has hung up while it is blocked
}

// errDisconnect is a client's own DISCONNECT.
var errDisconnect = errors.New("the client has disconnected")

func (s *Server) serve(conn *frontend.Conn) {
	c := &connection{server: s, conn: conn, ctx: conn.Context(), notes: make(frontend.Slots, maxNotes)}
	r := &reader{connection: c, input: input{Input: &conn.Input, maxBytes: maxConnectBytes}}
	greeting, err := r.handshake()
	if err == nil {
		err = r.runSession(greeting)
	}
	conn.BeginGoodbye()
	refusal := c.refusalOf(err)
	if refusal != nil && greeting == nil && c.version != 0 {
		_ = conn.Write(wire.AppendConnack(nil, c.version, false, refusal.Reason, &wire.Properties{ReasonString: c.reasonString(refusal)}))
	}
	if c.client != nil {
		c.client.Close()
	}
	if refusal != nil && !conn.ShuttingDown() {
		level, what := slog.LevelInfo, "closing an MQTT connection"
		if greeting == nil {
			level, what = slog.LevelWarn, "refused an MQTT connection"
		}
		s.Logger.Log(c.ctx, level, what, "client", fmt.Sprintf("%.128s", c.clientID), "from", conn.Socket.RemoteAddr(), "refusal", codeOf(refusal), "reason", refusal.Text)
	}
	if refusal != nil || errors.Is(err, errDisconnect) {
		conn.Linger()
	}
}

func codeOf(refusal *wire.Error) string {
	return fmt.Sprintf("0x%02X", byte(refusal.Reason))
}

// runSession runs an accepted connection, and says why it ended.
func (r *reader) runSession(greeting []byte) error {
	w := &writer{connection: r.connection}
	if r.conn.ReadTimeout > 0 {
		r.conn.WriteTimeout = max(r.conn.ReadTimeout, minWriteTime)
	}
	r.conn.StartWriter(r.client, frontend.Writer{Greeting: greeting, Write: w.writeEvents, Shrink: func() { w.settled, w.reservedIDs = nil, nil }})
	err := r.run()
	refusal := r.refusalOf(err)
	r.disconnection.Silence, r.disconnection.TimedOut = time.Since(r.heardAt), refusal != nil && refusal.Reason == wire.KeepAliveTimeout || errors.Is(err, syscall.ETIMEDOUT)
	r.session.Disconnect(r.disconnection)
	if refusal != nil && r.version == wire.V5 {
		r.session.Answer(&note{packets: wire.AppendDisconnect(nil, refusal.Reason, r.reasonString(refusal))})
	}
	r.conn.StopWriter(r.session.Answer)
	return err
}

// stopSoon ends the connection once the reader has had time for what is already on its way, such as a DISCONNECT.
func (c *connection) stopSoon(cause error) {
	time.AfterFunc(100*time.Millisecond, func() { c.conn.End(cause) })
}

// refusalOf says what to tell a client whose connection ends with an error. It is nil if the client has gone.
func (c *connection) refusalOf(err error) *wire.Error {
	if c.ctx.Err() != nil && !errors.Is(err, errDisconnect) {
		if err = context.Cause(c.ctx); errors.Is(err, frontend.ErrShutdown) {
			return &wire.Error{Reason: c.unavailable(), Text: err.Error()}
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, frontend.ErrNotReading) {
		return &wire.Error{Reason: wire.KeepAliveTimeout, Text: "the client has been silent for too long"}
	}
	refusal := refusalFor(err)
	if refusal != nil && refusal.Reason == wire.ServerUnavailable {
		refusal.Reason = c.unavailable()
	}
	return refusal
}

// unavailable has one code in a CONNACK and another in a DISCONNECT.
func (c *connection) unavailable() wire.Reason {
	if c.session == nil {
		return wire.ServerUnavailable
	}
	return wire.ServerShuttingDown
}

// refusalFor gives the reason code of an error of the protocol, the gate or the broker, and nil for any other.
func refusalFor(err error) *wire.Error {
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal
	}
	reason := wire.ImplementationSpecific
	switch core, fromBroker := errors.AsType[*errs.Error](err); {
	case errors.Is(err, auth.ErrCredentials):
		reason = wire.BadUserNameOrPassword
	case errors.Is(err, auth.ErrForbidden), errors.Is(err, auth.ErrNoVhost), fromBroker && core.Kind == errs.AccessRefused:
		reason = wire.NotAuthorized
	case errors.Is(err, auth.ErrLimit), errors.Is(err, broker.ErrTooManySubscriptions), fromBroker && (core.Kind == errs.OverLimit || core.Kind == errs.TooLarge):
		reason = wire.QuotaExceeded
	case !fromBroker:
		return nil
	case core.Kind == errs.Unavailable:
		reason = wire.ServerUnavailable
	}
	return &wire.Error{Reason: reason, Text: err.Error()}
}

// reasonString is a refusal's text, if that surely leaves the packet within the client's limit.
func (c *connection) reasonString(refusal *wire.Error) string {
	const otherBytes = 16
	text := strings.ToValidUTF8(strings.ReplaceAll(refusal.Text[:min(len(refusal.Text), maxReasonBytes)], "\x00", ""), "")
	if len(text)+otherBytes > c.maxPacketBytes {
		return ""
	}
	return text
}

// problem is reasonString for the acknowledgements, where a client may have asked for none.
func (c *connection) problem(refusal *wire.Error) string {
	if refusal == nil || !c.wantsProblemInfo {
		return ""
	}
	return c.reasonString(refusal)
}
