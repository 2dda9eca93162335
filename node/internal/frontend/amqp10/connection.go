package amqp10

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

// errClientClosed ends the reader when the client has sent close.
var errClientClosed = errors.New("the client closed the connection")

// stage is how far the server's side of the handshake has got, which decides how it can say goodbye.
type stage int

const (
	beforeHeader stage = iota
	beforeOpen
	opened
)

// connection is the reader's state.
type connection struct {
	server *Server
	conn   *frontend.Conn
	stage  stage
	peer   wire.Open // without its values, which pointed into the input
	// reportsFailures is set for a client that gives an outcome to every message that its program has seen before it detaches.
	// The rest were only prefetched. If they counted as failures, opening a consumer for each message would use up a delivery limit.
	reportsFailures bool

	client *broker.Client
	notes  notes

	frame        wire.Frame
	sessions     map[uint16]*session
	links        int // attached now
	attached     int // ever, which makes each consumer's tag new
	intake       intake
	translator   mapping.Incoming
	batch        *batch // nil when nothing waits
	backlogs     backlogs
	transactions transactions
}

// Serve runs a connection whose protocol header is still unread.
func (s *Server) Serve(conn *frontend.Conn) {
	c := &connection{server: s, conn: conn, sessions: map[uint16]*session{}, translator: mapping.Incoming{Now: s.options.Clock}}
	err := c.handshake()
	if err == nil {
		err = c.run()
	}
	switch forced := refusal(context.Cause(conn.Context())); {
	case errors.Is(err, errClientClosed):
	case conn.ShuttingDown():
		c.sayGoodbye(wire.Errorf(wire.ConnectionForced, "%v", conn.ShutdownCause()))
		return
	case forced != nil:
		err = forced
	}
	refused := refusal(err)
	if refused != nil {
		s.options.Logger.Warn("closing an AMQP 1.0 connection", "client", conn.Socket.RemoteAddr().String(), "refusal", refused.Condition, "reason", err)
	}
	if refused != nil || errors.Is(err, errClientClosed) {
		c.sayGoodbye(refused)
	}
}

// run serves an open connection, and returns why it ended. By then the client has left the broker and the writer has stopped.
func (c *connection) run() error {
	c.notes = notes{c.conn, c.client, make(frontend.Slots, maxWaitingNotes)}
	c.intake.client, c.transactions.client = c.client, c.client
	w := newWriter(c.conn, int(min(c.peer.MaxFrameBytes, maxFrameBytes)))
	c.conn.ReadTimeout = idleTimeout
	c.conn.StartWriter(c.client, frontend.Writer{
		Greeting: c.open(false), Write: w.writeEvents, Shrink: w.shrink,
		Heartbeat: time.Duration(c.peer.IdleMillis) * time.Millisecond / 2, SendHeartbeat: w.heartbeat,
	})
	c.stage = opened
	err := c.readFrames()
	_ = c.flush() // what came before the end still counts, and there is already a reason for ending
	patience := frontend.CloseTimeout
	if refusal(err) == nil && !errors.Is(err, errClientClosed) && c.conn.Context().Err() == nil {
		c.conn.Close() // the client is gone
		patience = frontend.DrainTimeout
	}
	deadline := time.Now().Add(patience)
	for _, s := range c.sessions {
		s.backlog.finish(deadline)
	}
	c.conn.StopWriter(func(last any) {
		c.client.Close()
		c.client.Post(last)
	})
	return err
}

// sayGoodbye sends close, with an error or nil, and leaves the socket for the client to close.
func (c *connection) sayGoodbye(reason *wire.Error) {
	if c.conn.BeginGoodbye(); c.stage == beforeHeader {
		c.conn.Linger()
		return
	}
	var frames []byte
	if c.stage == beforeOpen { // close may not come first
		frames = c.open(true)
	}
	_ = c.conn.Write(wire.AppendEnding(frames, 0, wire.CloseType, reason)) // the connection ends either way
	if reason == nil || !c.conn.ShuttingDown() {
		c.conn.AwaitHangUp()
	}
}

// nextFrame reads the next frame that is not a heartbeat into c.frame.
func (c *connection) nextFrame(frameType byte) error {
	for in := &c.conn.Input; ; {
		size, err := wire.CutFrame(in.Unread, maxFrameBytes, &c.frame)
		switch in.Unread = in.Unread[size:]; {
		case err != nil:
			return err
		case size == 0:
			if err := c.readMore(); err != nil {
				return err
			}
		case c.frame.Performative == wire.Unknown:
		case c.frame.Type != frameType:
			return wire.Errorf(wire.FramingError, "expected a frame of type %d, got %d", frameType, c.frame.Type)
		default:
			return nil
		}
	}
}

func (c *connection) readMore() error {
	if err := c.flush(); err != nil {
		return err
	}
	err := c.conn.Fill(false)
	switch {
	case !errors.Is(err, os.ErrDeadlineExceeded) || c.conn.Context().Err() != nil:
		return err
	case c.stage == opened:
		return wire.Errorf(wire.ResourceLimitExceeded, "the idle timeout has passed: the client sent nothing for %v", idleTimeout)
	}
	return fmt.Errorf("wait for the handshake: %w", err)
}

// readFrames handles frames until the connection must end, and returns why.
func (c *connection) readFrames() error {
	for {
		if err := c.nextFrame(wire.FrameAMQP); err != nil {
			return err
		}
		if err := c.handleFrame(&c.frame); err != nil {
			return err
		}
	}
}

func (c *connection) handleFrame(frame *wire.Frame) error {
	s := c.sessions[frame.Channel]
	switch kind := frame.Performative; {
	case kind == wire.CloseType:
		return errClientClosed
	case kind == wire.BeginType:
		return c.begin(frame)
	case kind < wire.BeginType || kind > wire.EndType:
		return wire.Errorf(wire.IllegalState, "performative %#x is not expected on an open connection", kind)
	case s == nil:
		return wire.Errorf(wire.IllegalState, "no session has begun on channel %d", frame.Channel)
	case kind == wire.EndType:
		return c.end(s)
	case s.inBroker == nil: // it was refused, and the client has yet to hear
		return nil
	case kind == wire.TransferType:
		return c.transfer(s, frame)
	case kind == wire.DispositionType:
		return c.disposition(s, frame)
	case kind == wire.FlowType:
		return c.flow(s, frame)
	case kind == wire.AttachType:
		return c.attach(s, frame)
	}
	return c.detach(s, frame)
}

var conditionsByKind = map[errs.Kind]wire.Condition{
	errs.NotFound:           wire.NotFound,
	errs.AccessRefused:      wire.UnauthorizedAccess,
	errs.Locked:             wire.ResourceLocked,
	errs.PreconditionFailed: wire.PreconditionFailed,
	errs.OverLimit:          wire.ResourceLimitExceeded,
	errs.TooLarge:           wire.MessageSizeExceeded,
	errs.NotAllowed:         wire.NotAllowed,
	errs.UnknownType:        wire.PreconditionFailed,
	errs.Unsupported:        wire.NotImplemented,
	errs.Unavailable:        wire.ConnectionForced,
}

// refusal returns what to tell the client about an error, or nil if it is the connection itself that has ended.
func refusal(err error) *wire.Error {
	if refused, ok := errors.AsType[*wire.Error](err); ok {
		return refused
	}
	refused, ok := errors.AsType[*errs.Error](err)
	if !ok {
		return nil
	}
	condition, ok := conditionsByKind[refused.Kind]
	if !ok {
		condition = wire.InternalError
	}
	return &wire.Error{Condition: condition, Description: err.Error()}
}

// localRefusal is refusal for an error that need end only one link or one delivery. It is nil for any other.
func localRefusal(err error) *wire.Error {
	if refused := refusal(err); refused != nil && refused.Condition != wire.ConnectionForced && refused.Condition != wire.DecodeError {
		return refused
	}
	return nil
}

func isMissing(err error) bool {
	refused := refusal(err)
	return refused != nil && refused.Condition == wire.NotFound
}
