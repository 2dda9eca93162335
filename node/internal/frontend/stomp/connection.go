package stomp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/accept"
	"github.com/ferrymq/ferry/node/internal/broker"
)

const (
	readBufferBytes = 16 << 10
	// closeTimeout is how long a client may take to read its last frames.
	closeTimeout = 2 * time.Second
	// maxWaitingReceipts is how many batches of receipts a client may leave unread before its own frames wait.
	maxWaitingReceipts = 64
)

// errDisconnect ends the reader at the client's request.
var errDisconnect = errors.New("the client sent DISCONNECT")

// connection is the reader's state. Only the reader's goroutine touches it.
type connection struct {
	ctx    context.Context
	end    context.CancelCauseFunc // for any goroutine
	conn   net.Conn
	parser parser
	writer *writer

	connectBy time.Time     // zero once connected
	silence   time.Duration // that ends the connection; zero: none does

	client    *broker.Client
	publisher *broker.Channel
	intake    broker.Intake

	batch         batch
	blocked       *accept.Errand // offers the batch before, and has awaitingSync meanwhile; usually nil
	receiptSlots  chan struct{}
	awaitingSync  bool // receipts may not have reached the outbox yet
	lastDeclared  string
	subscriptions subscriptions
	transactions  transactions
}

func (s *Server) serve(running context.Context, conn net.Conn) {
	c := &connection{conn: conn, writer: &writer{conn: conn}, receiptSlots: make(chan struct{}, maxWaitingReceipts)}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	defer context.AfterFunc(running, func() { c.end(refuse("connection_forced", "the broker is shutting down")) })()
	c.parser.in = bufio.NewReaderSize(c, readBufferBytes)
	defer c.end(nil)
	defer context.AfterFunc(c.ctx, func() {
		_ = conn.SetReadDeadline(time.Now()) // these fail only when it is closed
		_ = conn.SetWriteDeadline(time.Now().Add(closeTimeout))
	})()

	var receipt *string
	err := c.connect(s)
	if err == nil {
		receipt, err = c.converse()
	}
	if c.ctx.Err() != nil && !errors.Is(err, errDisconnect) {
		err = context.Cause(c.ctx)
	}
	if refused := refusalOf(err); refused != nil {
		if running.Err() == nil {
			s.options.Logger.Warn("closing a STOMP connection", "client", conn.RemoteAddr().String(), "reason", refused.Error())
		}
		c.sayLast(refused.frame())
	} else if receipt != nil && errors.Is(err, errDisconnect) {
		c.sayLast(receiptFrame(*receipt))
	}
}

// converse serves an open connection, and returns why it ended, with the last
// frame's receipt. By then the client has left the core and the writer has stopped.
func (c *connection) converse() (receipt *string, err error) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		c.writer.run(c.client, c.end)
	}()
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
	c.client.Close()
	c.client.Post(&note{last: true})
	_ = c.conn.SetWriteDeadline(time.Now().Add(closeTimeout))
	<-written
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
	return c.promise(receipt)
}

// Read feeds the parser. What has gathered goes to the core first, because the client may be waiting for it.
func (c *connection) Read(buffer []byte) (int, error) {
	err := c.handOver()
	for err == nil && c.blocked != nil {
		if count := c.readMeanwhile(buffer); count > 0 {
			return count, nil
		}
		err = cmp.Or(c.awaitBlocked(), c.handOver())
	}
	if err != nil {
		return 0, err
	}
	if err := c.makeRoom(); err != nil {
		return 0, err
	}
	deadline, silence := c.connectBy, c.silence
	if silence == 0 && c.intake.Holding() {
		silence = accept.WritePatience
	}
	if silence > 0 {
		deadline = time.Now().Add(silence)
	}
	_ = c.conn.SetReadDeadline(deadline) // if it is closed, the read says so
	if c.ctx.Err() != nil {              // only now, since the deadline may have undone an interruption
		return 0, context.Cause(c.ctx)
	}
	count, err := c.conn.Read(buffer)
	if errors.Is(err, os.ErrDeadlineExceeded) && c.client == nil {
		err = refuse("Timed out", "no CONNECT frame came within %v", connectTimeout)
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		err = refuse("Timed out", "no frame or heartbeat came for %v", silence)
	}
	return count, err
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

// sayLast then discards input for a while: hanging up on unread input resets the connection, and the client might never learn why.
func (c *connection) sayLast(f *frame) {
	_ = c.conn.SetDeadline(time.Now().Add(closeTimeout))
	c.writer.write(f)
	c.writer.flush()
	if half, ok := c.conn.(interface{ CloseWrite() error }); ok && c.writer.err == nil && half.CloseWrite() == nil && c.ctx.Err() == nil {
		_, _ = io.Copy(io.Discard, c.conn)
	}
}
