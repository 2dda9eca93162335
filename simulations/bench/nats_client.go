package main

import (
	"bytes"
	"context"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const goodbyeTimeout = 5 * time.Second

type dialFunc func(address string) (net.Conn, error)

func (dial dialFunc) Dial(_, address string) (net.Conn, error) { return dial(address) }

func (s natsServer) connect(ctx context.Context, options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	dial := dialFunc(func(address string) (net.Conn, error) { return s.namespace.Dial(ctx, address) })
	client, err := nats.Connect("nats://"+local(s.port), nats.NoReconnect(), nats.SetCustomDialer(dial), nats.Timeout(startTimeout))
	if err != nil {
		return nil, err
	}
	return jetstream.New(client, options...)
}

func natsRoute(edge, hub natsServer) load.Route {
	return load.Route{
		Publisher: func(ctx context.Context, window int) (_ load.Publisher, err error) {
			p := &natsPublisher{ctx: ctx, refused: make(chan error, 1)}
			p.client, err = edge.connect(ctx, jetstream.WithPublishAsyncMaxPending(window), jetstream.WithPublishAsyncErrHandler(p.onRefusal))
			return p, err
		},
		Consumer: func(ctx context.Context, window int) (_ load.Consumer, err error) {
			c := &natsConsumer{ackEvery: load.AckEvery(window)}
			if c.client, err = hub.connect(ctx); err != nil {
				return nil, err
			}
			reader, err := c.client.CreateOrUpdateConsumer(ctx, "INBOX", jetstream.ConsumerConfig{
				Durable: "reader", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: window, AckWait: time.Hour,
			})
			if err == nil {
				c.inbox, err = reader.Messages(jetstream.PullMaxMessages(window))
			}
			if err != nil {
				c.Close()
				return nil, err
			}
			context.AfterFunc(ctx, c.inbox.Stop)
			return c, nil
		},
	}
}

type natsPublisher struct {
	ctx     context.Context
	client  jetstream.JetStream
	refused chan error
}

func (p *natsPublisher) onRefusal(_ jetstream.JetStream, _ *nats.Msg, err error) {
	select {
	case p.refused <- err:
	default:
	}
}

func (p *natsPublisher) Publish(body []byte) error {
	_, err := p.client.PublishAsync("events."+routingKey, bytes.Clone(body), jetstream.WithStallWait(30*time.Second))
	return err
}

func (p *natsPublisher) Push() error { return nil }
func (p *natsPublisher) Close()      { p.client.Conn().Close() }

func (p *natsPublisher) Flush() error {
	select {
	case <-p.client.PublishAsyncComplete():
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
	if len(p.refused) > 0 {
		return <-p.refused
	}
	return nil
}

type natsConsumer struct {
	client            jetstream.JetStream
	inbox             jetstream.MessagesContext
	last              jetstream.Msg
	unacked, ackEvery int
}

func (c *natsConsumer) Next() ([]byte, error) {
	if c.unacked >= c.ackEvery {
		if err := c.last.Ack(); err != nil {
			return nil, err
		}
		c.unacked = 0
	}
	message, err := c.inbox.Next()
	if err != nil {
		return nil, err
	}
	c.last = message
	c.unacked++
	return message.Data(), nil
}

func (c *natsConsumer) Close() {
	if c.unacked > 0 && c.last.Ack() == nil {
		_ = c.client.Conn().FlushTimeout(goodbyeTimeout) // the next run's first acknowledgement covers these too
	}
	c.client.Conn().Close()
}
