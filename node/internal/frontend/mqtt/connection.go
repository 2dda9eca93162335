package mqtt

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

const (
	// goodbyeTime is how long a connection that is ending has to write its last packets, and lingerTime how long its client has to read them.
	goodbyeTime = time.Second
	lingerTime  = 5 * time.Second
	// maxNotes bounds the answers that a client has not read.
	maxNotes       = 32
	maxReasonBytes = 400
)

// terms is what a CONNECT settled.
type terms struct {
	version        wire.Version
	bridge         bool
	silence        time.Duration // that ends the connection; 0: none does
	lasting        bool          // the session outlasts it
	maxPacketBytes int
	aliases        int // that the client takes
	hearsProblems  bool
}

// connection is what the reader and the writer share.
type connection struct {
	server *Server
	conn   net.Conn
	ctx    context.Context
	stop   context.CancelCauseFunc // with a *wire.Error for the client

	terms
	clientID string
	client   *broker.Client
	visit    *broker.Connection
	narrowed bool // the session had a subscription that it may have no longer

	subscriptions subscriptions
	window        window
	lookout       lookout
	notes         chan struct{} // one for each that the writer has yet to take
	owed          atomic.Int32  // PUBACKs
}

// note is packets that the reader has encoded for the writer.
type note struct {
	packets []byte
	pubacks int32
	counted bool // in notes
	alive   bool // the client has been heard from while it is blocked
	gone    bool // it has hung up while it is blocked
	last    bool
}

// errGoodbye is a client's own DISCONNECT.
var errGoodbye = errors.New("the client has disconnected")

func (s *Server) serve(running context.Context, conn net.Conn) {
	c := &connection{server: s, conn: conn, notes: make(chan struct{}, maxNotes)}
	c.ctx, c.stop = context.WithCancelCause(running)
	defer c.stop(nil)
	defer context.AfterFunc(c.ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	r := &reader{connection: c, input: input{conn: conn, maxBytes: maxConnectBytes}}
	defer r.input.release()

	greeting, err := r.handshake()
	if err == nil {
		err = r.converse(greeting)
	} else if refusal := c.refusalOf(err); refusal != nil && c.version != 0 {
		_ = conn.SetWriteDeadline(time.Now().Add(goodbyeTime))
		_, _ = conn.Write(wire.AppendConnack(nil, c.version, false, refusal.Reason, &wire.Properties{ReasonString: c.reasonString(refusal)}))
	}
	if c.client != nil {
		c.client.Close()
	}
	if refusal := c.refusalOf(err); refusal != nil && running.Err() == nil {
		level := slog.LevelInfo
		if c.client == nil { // strangers do not get to fill the log
			level = slog.LevelDebug
		}
		s.options.Logger.Log(running, level, "closing an MQTT connection", "client", c.clientID, "from", conn.RemoteAddr(), "reason", refusal.Text)
		c.linger()
	}
}

// converse runs an accepted connection, and says why it ended.
func (r *reader) converse(greeting []byte) error {
	written, abandon := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		(&writer{connection: r.connection, output: greeting}).run(abandon)
	}()
	err := r.run()
	refusal := r.refusalOf(err)
	r.parting.Silence, r.parting.TimedOut = time.Since(r.heardAt), refusal != nil && refusal.Reason == wire.KeepAliveTimeout || errors.Is(err, syscall.ETIMEDOUT)
	r.visit.Disconnect(r.parting)
	last := &note{last: true}
	if refusal != nil && r.version == wire.V5 {
		last.packets = wire.AppendDisconnect(nil, refusal.Reason, r.reasonString(refusal))
	}
	r.visit.Answer(last)
	defer time.AfterFunc(goodbyeTime, func() {
		close(abandon)
		_ = r.conn.Close()
	}).Stop()
	<-written
	return err
}

// linger reads what the client is still sending. Closing on top of that would reset the connection, and could cost the client its reason.
func (c *connection) linger() {
	if half, ok := c.conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.conn)
	}
}

// stopSoon ends the connection once the reader has had time for what is already on its way, such as a DISCONNECT.
func (c *connection) stopSoon(cause error) {
	time.AfterFunc(100*time.Millisecond, func() { c.stop(cause) })
}

// refusalOf says what to tell a client whose connection ends with an error. It is nil if the client has gone.
func (c *connection) refusalOf(err error) *wire.Error {
	if c.ctx.Err() != nil && !errors.Is(err, errGoodbye) {
		if err = context.Cause(c.ctx); errors.Is(err, context.Canceled) {
			return &wire.Error{Reason: c.unavailable(), Text: "the broker is shutting down"}
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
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
	if c.visit == nil {
		return wire.ServerUnavailable
	}
	return wire.ServerShuttingDown
}

// refusalFor gives the reason code of an error of the protocol, the gate or the core, and nil for any other.
func refusalFor(err error) *wire.Error {
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal
	}
	reason := wire.ImplementationSpecific
	switch core, ofCore := errors.AsType[*errs.Error](err); {
	case errors.Is(err, auth.ErrCredentials):
		reason = wire.BadUserNameOrPassword
	case errors.Is(err, auth.ErrForbidden), errors.Is(err, auth.ErrNoVhost), ofCore && core.Kind == errs.AccessRefused:
		reason = wire.NotAuthorized
	case errors.Is(err, auth.ErrLimit), errors.Is(err, broker.ErrTooManySubscriptions), ofCore && (core.Kind == errs.OverLimit || core.Kind == errs.TooLarge):
		reason = wire.QuotaExceeded
	case !ofCore:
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
	if refusal == nil || !c.hearsProblems {
		return ""
	}
	return c.reasonString(refusal)
}
