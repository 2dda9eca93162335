// Package workload runs publishers and consumers as real AMQP clients, and
// writes what they see into the journal.
package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
)

const (
	retryDelay   = time.Second
	closeTimeout = 5 * time.Second
	// heartbeat is the longest that AMQP can ask for: idle timers cost simulated speed.
	heartbeat = 65535 * time.Second
)

// Dial connects to one site's AMQP listener. It waits while the site is down.
type Dial func(ctx context.Context) (net.Conn, error)

// client is one connection with one channel.
type client struct {
	socket     net.Conn
	connection *amqp.Connection
	channel    *amqp.Channel
	release    func() bool
}

// open makes one attempt. The connection is broken off shortly after ctx ends, so no call on it waits for ever.
func open(ctx context.Context, dial Dial, vhost string) (*client, error) {
	socket, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	c := watch(ctx, socket)
	c.connection, err = amqp.Open(socket, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: vhost, Heartbeat: heartbeat, Locale: "en_US",
	})
	if err == nil {
		c.channel, err = c.connection.Channel()
	}
	if err != nil {
		c.abort()
		return nil, err
	}
	return c, nil
}

func watch(ctx context.Context, socket net.Conn) *client {
	c := &client{socket: socket}
	c.release = context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, c.sever) })
	return c
}

func (c *client) sever() { _ = c.socket.Close() } // an in-memory connection always closes

// abort ends the connection as a dying process would.
func (c *client) abort() {
	c.release()
	c.sever()
}

// close ends the connection politely, and reports whether the node answered.
func (c *client) close() bool {
	defer c.abort()
	defer time.AfterFunc(closeTimeout, c.sever).Stop()
	return c.connection.Close() == nil
}

// Administer runs one operation on a fresh channel, again if the connection
// breaks, until the node has answered or ctx ends.
func Administer(ctx context.Context, dial Dial, vhost string, operation func(*amqp.Channel) error) error {
	for {
		c, err := open(ctx, dial, vhost)
		if err == nil {
			err = operation(c.channel)
			c.close()
		}
		if err == nil || isRefusal(err) {
			return err
		}
		if !bubble.Sleep(ctx, retryDelay) {
			return fmt.Errorf("the site did not answer: %w", err)
		}
	}
}

// isRefusal tells an answer from the node from a broken connection.
func isRefusal(err error) bool {
	var answer *amqp.Error
	return errors.As(err, &answer) && answer.Server && answer.Recover
}
