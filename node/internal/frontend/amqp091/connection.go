package amqp091

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// closeTimeout is how long a client may take over closing its connection.
const closeTimeout = 5 * time.Second

// errClientClosed ends the reader when the client has sent connection.close.
var errClientClosed = errors.New("the client closed the connection")

// connection is the reader's state. Only the reader's goroutine touches it.
type connection struct {
	// ctx ends when the server closes, the writer fails or the gate ends the connection.
	ctx    context.Context
	cancel context.CancelCauseFunc
	gate   *auth.Gate
	conn   net.Conn
	input  input
	terms  terms

	client   *broker.Client
	channels map[uint16]*channel
	// method is the one being handled, which gets the blame for an error.
	method wire.ID

	batch    *batch // nil when nothing waits
	blocked  blocked
	consumes bool // the client has asked for a delivery
	// borrower is the channel, if any, whose unfinished message points into the input.
	borrower *channel
	// assemblingBytes is the announced size of all unfinished messages.
	assemblingBytes int
	// spentBytes is the memory reserved for messages that are over, which the next flush gives back.
	spentBytes int

	replySlots, getSlots slots
	retained             broker.RetainedFeed
}

func (s *Server) serve(running context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancelCause(running)
	defer cancel(nil)
	c := &connection{
		ctx: ctx, cancel: cancel, gate: s.gate, conn: conn, input: input{conn: conn}, terms: terms{frameBytes: handshakeFrameBytes},
		channels: map[uint16]*channel{}, replySlots: make(slots, maxWaitingReplies), getSlots: make(slots, 1),
	}
	defer context.AfterFunc(ctx, c.input.interrupt)()

	err := c.handshake(s)
	if err == nil {
		err = c.converse()
	}
	if forced := refusal(context.Cause(ctx)); forced != nil && !errors.Is(err, errClientClosed) {
		err, c.method = forced, 0
	}
	if running.Err() != nil && !errors.Is(err, errClientClosed) {
		err, c.method = wire.Errorf(wire.ConnectionForced, "the broker is shutting down"), 0
	} else if refusal(err) != nil || errors.Is(err, os.ErrDeadlineExceeded) {
		s.options.Logger.Warn("closing an AMQP connection", "client", conn.RemoteAddr().String(), "reason", err)
	}
	c.sayGoodbye(err)
}

// force ends the connection from any goroutine, even if the client has stopped reading.
func (c *connection) force(reason string) {
	c.cancel(wire.Errorf(wire.ConnectionForced, "%s", reason))
	_ = c.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails only when closed
}

func (c *connection) hangUp() {
	_ = c.conn.Close() // nothing is left to do about a failure
}

// converse serves an open connection, and returns why it ended. By then the
// client has left the core and the writer has stopped.
func (c *connection) converse() error {
	writerDone := make(chan struct{})
	w := &writer{conn: c.conn, client: c.client, terms: c.terms}
	go func() {
		defer close(writerDone)
		if w.run() != nil {
			c.hangUp() // a frame may be half written
			c.cancel(nil)
		}
	}()

	err := c.readFrames()
	if refusal(err) == nil && !errors.Is(err, errClientClosed) && c.ctx.Err() == nil {
		c.hangUp() // the client is gone or silent
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails only when closed
	for _, ch := range c.channels {
		if ch.expectsAnswers {
			c.awaitWriter()
			break
		}
	}
	c.client.Close()
	c.client.Post(&note{last: true})
	<-writerDone
	return err
}

// sayGoodbye does the closing handshake that the reason for ending calls for.
func (c *connection) sayGoodbye(reason error) {
	deadline := time.Now().Add(closeTimeout)
	if c.conn.SetWriteDeadline(deadline) != nil {
		return
	}
	if refused := refusal(reason); refused != nil {
		if c.writeNow(&wire.ConnectionClose{Reason: refused.Reason(c.method)}) != nil {
			return
		}
		reason = c.awaitCloseOk(deadline)
	}
	if errors.Is(reason, errClientClosed) {
		_ = c.writeNow(&wire.ConnectionCloseOk{}) // the connection ends either way
	}
}

// awaitCloseOk discards input until the client answers. Hanging up on unread
// input would reset the connection, and the client might never learn why.
func (c *connection) awaitCloseOk(deadline time.Time) error {
	for time.Now().Before(deadline) {
		frame, ok, err := c.input.cutFrame(maxFrameBytes)
		if err != nil {
			c.input.unread = nil // the next read may start at a frame again
		}
		if !ok {
			if err := c.input.fill(context.Background(), deadline); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			continue
		}
		if frame.Type != wire.FrameMethod || frame.Channel != 0 {
			continue
		}
		switch method, _ := c.parse(frame); method.(type) {
		case *wire.ConnectionCloseOk:
			return nil
		case *wire.ConnectionClose:
			return errClientClosed
		}
	}
	return os.ErrDeadlineExceeded
}

// writeNow sends a method on channel 0 while no writer is running.
func (c *connection) writeNow(method wire.Method) error {
	_, err := c.conn.Write(wire.AppendMethod(nil, 0, method))
	return err
}

func (c *connection) parse(frame wire.Frame) (wire.Method, error) {
	id, arguments, err := wire.CutID(frame.Payload)
	if c.method = id; err != nil {
		return nil, err
	}
	return wire.ParseMethod(id, arguments)
}

var codesByKind = map[errs.Kind]wire.Code{
	errs.NotFound:           wire.NotFound,
	errs.AccessRefused:      wire.AccessRefused,
	errs.Locked:             wire.ResourceLocked,
	errs.PreconditionFailed: wire.PreconditionFailed,
	errs.OverLimit:          wire.PreconditionFailed,
	errs.TooLarge:           wire.PreconditionFailed,
	errs.NotAllowed:         wire.NotAllowed,
	errs.UnknownType:        wire.PreconditionFailed,
	errs.Unsupported:        wire.NotImplemented,
	errs.Unavailable:        wire.ConnectionForced,
}

// refusal returns what to tell the client about an error, or nil if it is the
// connection itself that has ended.
func refusal(err error) *wire.Error {
	if refused, ok := errors.AsType[*wire.Error](err); ok {
		return refused
	}
	refused, ok := errors.AsType[*errs.Error](err)
	if !ok {
		return nil
	}
	code, ok := codesByKind[refused.Kind]
	if !ok {
		code = wire.InternalError
	}
	return &wire.Error{Code: code, Text: refused.Text}
}
