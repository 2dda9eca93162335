package main

import (
	"context"
	"errors"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// libraryRoute is load.AMQP with the client that most Go programs use.
func libraryRoute(from load.Endpoint, exchange string, to load.Endpoint, queue string) load.Route {
	return load.Route{
		Publisher: func(ctx context.Context, window int) (load.Publisher, error) {
			client, err := dialLibrary(ctx, from)
			if err != nil {
				return nil, err
			}
			confirms := client.channel.NotifyPublish(make(chan amqp.Confirmation, window))
			return &libraryPublisher{libraryClient: client, exchange: exchange, confirms: confirms}, client.channel.Confirm(false)
		},
		Consumer: func(ctx context.Context, window int) (load.Consumer, error) {
			client, err := dialLibrary(ctx, to)
			if err != nil {
				return nil, err
			}
			c := &libraryConsumer{libraryClient: client, ackEvery: uint64(load.AckEvery(window))}
			if err = c.channel.Qos(window, 0, false); err == nil {
				c.deliveries, err = c.channel.Consume(queue, "", false, false, false, false, nil)
			}
			return c, err
		},
	}
}

type libraryClient struct {
	ctx        context.Context
	connection *amqp.Connection
	channel    *amqp.Channel
}

// dialUntilDone makes a socket on which even a write that the broker blocks ends with ctx, after time for a goodbye.
func dialUntilDone(ctx context.Context, at load.Endpoint) (net.Conn, error) {
	socket, err := at.Dial(ctx)
	if err == nil {
		context.AfterFunc(ctx, func() { time.AfterFunc(goodbyeTimeout, func() { socket.Close() }) })
	}
	return socket, err
}

func dialLibrary(ctx context.Context, at load.Endpoint) (libraryClient, error) {
	c := libraryClient{ctx: ctx}
	socket, err := dialUntilDone(ctx, at)
	if err != nil {
		return c, err
	}
	login := &amqp.PlainAuth{Username: at.Login.User, Password: at.Login.Password}
	if c.connection, err = amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{login}, Vhost: at.Login.Vhost, Locale: "en_US"}); err == nil {
		c.channel, err = c.connection.Channel()
	}
	return c, err
}

func (c libraryClient) Close() { c.connection.Close() }

type libraryPublisher struct {
	libraryClient
	exchange    string
	confirms    chan amqp.Confirmation
	unconfirmed int
}

func (p *libraryPublisher) Publish(body []byte) error {
	if err := p.awaitUnconfirmed(cap(p.confirms) - 1); err != nil {
		return err
	}
	p.unconfirmed++
	return p.channel.PublishWithContext(p.ctx, p.exchange, routingKey, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
}

func (p *libraryPublisher) Push() error  { return nil }
func (p *libraryPublisher) Flush() error { return p.awaitUnconfirmed(0) }

func (p *libraryPublisher) awaitUnconfirmed(most int) error {
	for ; p.unconfirmed > most; p.unconfirmed-- {
		select {
		case confirmation := <-p.confirms:
			if !confirmation.Ack {
				return errors.New("the broker refused a message, or closed the channel")
			}
		case <-p.ctx.Done():
			return p.ctx.Err()
		}
	}
	return nil
}

type libraryConsumer struct {
	libraryClient
	deliveries                 <-chan amqp.Delivery
	ackEvery, delivered, acked uint64
}

func (c *libraryConsumer) Next() ([]byte, error) {
	if err := c.acknowledge(c.ackEvery); err != nil {
		return nil, err
	}
	select {
	case delivery, open := <-c.deliveries:
		if !open {
			return nil, amqp.ErrClosed
		}
		c.delivered = delivery.DeliveryTag
		return delivery.Body, nil
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

func (c *libraryConsumer) acknowledge(least uint64) error {
	if c.delivered-c.acked < least {
		return nil
	}
	c.acked = c.delivered
	return c.channel.Ack(c.acked, true)
}

func (c *libraryConsumer) Close() {
	_ = c.acknowledge(1) // what stays queued is passed over by the next run
	c.libraryClient.Close()
}
