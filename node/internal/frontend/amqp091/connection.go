package amqp091

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// errClientClosed ends the reader when the client has sent connection.close.
var errClientClosed = errors.New("the client closed the connection")

var errWrongProtocol = errors.New("the client does not speak AMQP 0-9-1")

// connection is the reader's state. Only the reader's goroutine touches it.
type connection struct {
	ctx    context.Context // of conn
	gate   *auth.Gate
	logger *slog.Logger
	conn   *frontend.Conn
	params params

	client   *broker.Client
	channels map[uint16]*channel
	// method is the one being handled, which an error is reported against.
	method wire.ID

	batch    *batch // nil when nothing waits
	blocked  blocked
	consumes bool // the client has asked for a delivery
	// borrower is the channel, if any, whose unfinished message points into the input.
	borrower *channel
	// assemblingBytes is the announced size of all unfinished messages.
	assemblingBytes int
	// unreleasedBytes is the memory reserved for finished messages, which the next flush gives back.
	unreleasedBytes int

	replySlots, getSlots frontend.Slots
	retained             broker.RetainedFeed
}

func (s *Server) serve(conn *frontend.Conn) {
	c := &connection{
		ctx: conn.Context(), gate: s.gate, logger: s.Logger, conn: conn, params: params{frameBytes: handshakeFrameBytes},
		channels: map[uint16]*channel{}, replySlots: make(frontend.Slots, maxWaitingReplies), getSlots: make(frontend.Slots, 1),
	}
	err := c.handshake(s)
	if err == nil {
		err = c.run()
	}
	if forced := refusal(context.Cause(c.ctx)); forced != nil && !errors.Is(err, errClientClosed) {
		err, c.method = forced, 0
	}
	if conn.ShuttingDown() && !errors.Is(err, errClientClosed) {
		err, c.method = wire.Errorf(wire.ConnectionForced, "%v", conn.ShutdownCause()), 0
	} else if refused := refusal(err); refused != nil {
		s.Logger.Warn("closing an AMQP connection", "client", conn.Socket.RemoteAddr().String(), "refusal", refused.Code.String(), "reason", err)
	} else if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, errWrongProtocol) {
		s.Logger.Warn("closing an AMQP connection", "client", conn.Socket.RemoteAddr().String(), "reason", err)
	}
	c.sayGoodbye(err)
}

// run serves an open connection, and returns why it ended. By then the
// client has left the broker and the writer has stopped.
func (c *connection) run() error {
	w := &writer{conn: c.conn, params: c.params}
	c.conn.ReadTimeout = 2 * c.params.heartbeat
	c.conn.StartWriter(c.client, frontend.Writer{Write: w.writeEvents, Heartbeat: c.params.heartbeat, SendHeartbeat: w.heartbeat})
	err := c.readFrames()
	if refusal(err) == nil && !errors.Is(err, errClientClosed) && c.ctx.Err() == nil {
		c.conn.Close() // the client is gone or silent
	}
	c.conn.StopWriter(func(last any) {
		for _, ch := range c.channels {
			if ch.expectsAnswers {
				c.awaitWriter()
				break
			}
		}
		c.client.Close()
		c.client.Post(last)
	})
	return err
}

// sayGoodbye does the closing handshake that the reason for ending calls for.
func (c *connection) sayGoodbye(reason error) {
	deadline := c.conn.BeginGoodbye()
	if refused := refusal(reason); refused != nil {
		if c.writeNow(&wire.ConnectionClose{Reason: refused.Reason(c.method)}) != nil {
			return
		}
		reason = c.awaitCloseOk(deadline)
	}
	switch {
	case errors.Is(reason, errClientClosed):
		_ = c.writeNow(&wire.ConnectionCloseOk{}) // the connection ends either way
		c.conn.AwaitHangUp()
	case errors.Is(reason, errWrongProtocol):
		c.conn.Linger()
	}
}

// awaitCloseOk discards input until the client answers. Hanging up on unread
// input would reset the connection, and the client might never learn why.
func (c *connection) awaitCloseOk(deadline time.Time) error {
	for {
		frame, ok, err := cutFrame(&c.conn.Input, maxFrameBytes)
		if err != nil {
			c.conn.Input.Unread = nil // the next read may start at a frame again
		}
		if !ok {
			if err := c.conn.Input.Fill(context.Background(), deadline); err != nil {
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
}

// writeNow sends a method on channel 0 while no writer is running.
func (c *connection) writeNow(method wire.Method) error {
	return c.conn.Write(wire.AppendMethod(nil, 0, method))
}

// cutFrame takes the next frame out of the input, if all of it is there.
func cutFrame(in *frontend.Input, maxBytes int) (frame wire.Frame, ok bool, err error) {
	frame, size, err := wire.CutFrame(in.Unread, maxBytes)
	in.Unread = in.Unread[size:]
	return frame, size > 0, err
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
