package load

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/leanamqp"
)

const (
	handshakeTimeout = 30 * time.Second
	closeTimeout     = 5 * time.Second
)

// Endpoint is how to reach an AMQP 0-9-1 broker.
type Endpoint struct {
	Dial  func(context.Context) (net.Conn, error)
	Login leanamqp.Login
}

// AMQP publishes to an exchange at one broker and consumes a queue at the same or another, with the lean client.
func AMQP(from Endpoint, exchange, key string, to Endpoint, queue string) Route {
	return Route{
		Publisher: func(ctx context.Context, window int) (Publisher, error) {
			p := &amqpPublisher{}
			return p, p.connect(ctx, from, func() (err error) {
				p.Publisher, err = leanamqp.NewPublisher(p.socket, from.Login, exchange, key, window)
				return err
			})
		},
		Consumer: func(ctx context.Context, window int) (Consumer, error) {
			c := &amqpConsumer{}
			return c, c.connect(ctx, to, func() (err error) {
				c.Consumer, err = leanamqp.NewConsumer(c.socket, to.Login, queue, uint16(window), uint16(AckEvery(window)))
				return err
			})
		},
	}
}

type amqpPublisher struct {
	*leanamqp.Publisher
	connection
}

func (p *amqpPublisher) Close() { p.end(p.Finish) }

type amqpConsumer struct {
	*leanamqp.Consumer
	connection
}

func (c *amqpConsumer) Close() { c.end(c.Finish) }

// connection is a socket whose calls are interrupted when a context ends, and which can still say goodbye.
type connection struct {
	socket      net.Conn
	unwatch     func() bool
	interrupted chan struct{}
}

func (c *connection) connect(ctx context.Context, to Endpoint, handshake func() error) (err error) {
	if c.socket, err = to.Dial(ctx); err != nil {
		return err
	}
	c.interrupted = make(chan struct{})
	c.unwatch = context.AfterFunc(ctx, func() {
		_ = c.socket.SetDeadline(time.Now()) // it fails only on a socket that is closed already
		close(c.interrupted)
	})
	impatience := time.AfterFunc(handshakeTimeout, func() { c.socket.Close() })
	if err = handshake(); !impatience.Stop() || errors.Is(err, io.EOF) {
		err = errors.New("no answer to the AMQP 0-9-1 handshake; check the port, the user and the password")
	}
	if err != nil {
		c.unwatch()
		c.socket.Close()
	}
	return err
}

func (c *connection) end(finish func() error) {
	if !c.unwatch() {
		<-c.interrupted
	}
	if c.socket.SetDeadline(time.Now().Add(closeTimeout)) == nil {
		_ = finish() // at worst a few messages stay queued, which the next run counts as stale
	}
	c.socket.Close()
}
