package stomp

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
)

// maxWaitingReceipts is how many batches of receipts a client may leave unread before its own frames wait.
const maxWaitingReceipts = 64

// errDisconnect ends the reader at the client's request.
var errDisconnect = errors.New("the client sent DISCONNECT")

// connection is the reader's state. Only the reader's goroutine touches it.
type connection struct {
	ctx    context.Context // of conn
	conn   *frontend.Conn
	parser parser
	writer *writer

	client    *broker.Client
	publisher *broker.Channel
	intake    broker.Intake

	batch         batch
	blocked       *frontend.Background // publishes the previous batch, and owns awaitingSync meanwhile; usually nil
	receiptSlots  frontend.Slots
	awaitingSync  bool // receipts may not have reached the outbox yet
	lastDeclared  string
	subscriptions subscriptions
	transactions  transactions
}

func (s *Server) serve(conn *frontend.Conn) {
	c := &connection{ctx: conn.Context(), conn: conn, writer: &writer{conn: conn}, receiptSlots: make(frontend.Slots, maxWaitingReceipts)}
	c.parser.in, c.parser.fill = &conn.Input, c.fill
	var receipt *string
	err := c.connect(s)
	if err == nil {
		receipt, err = c.run()
	}
	if c.ctx.Err() != nil && !errors.Is(err, errDisconnect) {
		err = context.Cause(c.ctx)
	}
	if errors.Is(err, frontend.ErrShutdown) {
		err = refuse("connection_forced", "%v", err)
	}
	if refused := refusalOf(err); refused != nil {
		if !conn.ShuttingDown() {
			s.Logger.Warn("closing a STOMP connection", "client", conn.Socket.RemoteAddr().String(), "refusal", refused.summary, "reason", refused.Error())
		}
		c.sayGoodbye(refused.frame())
	} else if receipt != nil && errors.Is(err, errDisconnect) {
		c.sayGoodbye(receiptFrame(*receipt))
	} else if errors.Is(err, errDisconnect) {
		conn.BeginGoodbye()
		conn.Linger()
	}
}

// run serves an open connection, and returns why it ended, with the last
// frame's receipt. By then the client has left the broker and the writer has stopped.
func (c *connection) run() (receipt *string, err error) {
	w := c.writer
	w.subscriptions = map[*broker.Channel]*subscription{}
	c.conn.StartWriter(c.client, frontend.Writer{Write: w.writeEvents, Heartbeat: w.heartbeat, SendHeartbeat: w.sendHeartbeat, Shrink: func() { w.output = nil }})
	for err == nil {
		var f frame
		if f, err = c.parser.next(); c.parser.version == v10 {
			for i := range f.headers { // its specification pads them
				f.headers[i].value = strings.TrimLeft(f.headers[i].value, " ")
			}
		}
		if receipt = receiptOf(&f); err == nil {
			err = c.handle(&f, receipt)
		}
	}
	err = blame(err, receipt)
	if earlier := c.flush(); earlier != nil {
		err = earlier
	}
	if c.awaitingSync || receipt != nil {
		if failed := c.client.Sync(c.ctx); failed != nil && errors.Is(err, errDisconnect) {
			err = failed
		}
	}
	c.conn.StopWriter(func(last any) {
		c.client.Close()
		c.client.Post(last)
	})
	return receipt, err
}

func (c *connection) handle(f *frame, receipt *string) (err error) {
	switch f.command {
	case "SEND":
		err = c.send(f, receipt)
	case "ACK", "NACK":
		err = c.settle(f)
	case "SUBSCRIBE":
		return c.subscribe(f, receipt)
	case "UNSUBSCRIBE":
		err = c.unsubscribe(f)
	case "BEGIN", "COMMIT", "ABORT":
		err = c.transact(f)
	case "DISCONNECT":
		err = errDisconnect
	default:
		err = refuse("Bad command", "this connection has already sent CONNECT")
	}
	if err != nil {
		return err
	}
	return c.addReceipt(receipt)
}

// fill reads more for the parser. The batch goes to the broker first, because the client may be waiting for it.
func (c *connection) fill() error {
	err := c.submit()
	for err == nil && c.blocked != nil {
		// A large body needs memory reserved, so it waits for the blocked batch.
		if c.parser.bodyBytes <= broker.UnreservedBytes && c.conn.FillDuring(c.blocked) {
			return nil
		}
		err = cmp.Or(c.awaitBlocked(), c.submit())
	}
	if err == nil {
		err = c.makeRoom()
	}
	if err != nil {
		return err
	}
	switch err := c.conn.Fill(c.intake.Holding()); {
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case c.client == nil:
		return refuse("Timed out", "no CONNECT frame came within %v", frontend.HandshakeTimeout)
	}
	return refuse("Timed out", "no frame or heartbeat came for %v", c.conn.Silence(c.intake.Holding()))
}

// makeRoom holds the body that is being read to the limits on size and memory.
func (c *connection) makeRoom() error {
	if c.client == nil {
		return nil
	}
	bytes := c.parser.bodyBytes
	if err := c.client.CheckSize(uint64(bytes)); err != nil {
		return err
	}
	const step = broker.UnreservedBytes // so that a body of no announced length is not reserved anew at each read
	return c.intake.Expect(c.ctx, c.client, (bytes+step-1)/step*step)
}

func (c *connection) sayGoodbye(f *frame) {
	c.conn.BeginGoodbye()
	c.writer.write(f)
	c.writer.flush()
	c.conn.Linger()
}
