package main

import (
	"context"
	"errors"
	"fmt"

	amqp10 "github.com/Azure/go-amqp"

	"github.com/ferrymq/ferry/simulations/internal/leanamqp10"
	"github.com/ferrymq/ferry/simulations/internal/load"
)

const inboxAddress = "/queues/inbox"

// measureAMQP10 gives one node of each broker a quorum queue, and the same clients.
func measureAMQP10(s *sitting) error {
	const title = "AMQP 1.0, one quorum queue, 1 KiB"
	alone := func(name, peer string, start func(r *rig, port int) (*process, error)) broker {
		return broker{name, peer, func(r *rig) ([]contender, error) {
			port := r.port()
			p, err := start(r, port)
			if err == nil {
				err = r.awaitListener(p, r.hub, port)
			}
			if err != nil {
				return nil, err
			}
			at := r.hub.amqp(port)
			return []contender{
				{name: name, fsync: true, route: leanAMQP10Route(at, inboxAddress)},
				{name: name + ", go-amqp", fsync: true, library: true, route: libraryAMQP10Route(at)},
			}, r.declareInbox(at)
		}}
	}
	for _, b := range []broker{
		alone("Ferry", "", func(r *rig, port int) (*process, error) {
			_, hub, err := r.initFerry()
			if err != nil {
				return nil, err
			}
			hub.amqpPort = port
			return r.startAlone(hub)
		}),
		alone("RabbitMQ", peerRabbit, func(r *rig, port int) (*process, error) {
			return r.startRabbit(r.hub, r.newErlangCluster(r.hub.name), port, "", `"bindings": []`)
		}),
	} {
		s.fail(b.name, s.with(placement{}, []broker{b}, func(r *rig, contenders []contender) error {
			s.race(r, title, contenders, rounds, func(contender) load.Plan { return s.plan(1024, 1, 3) })
			return nil
		}))
	}
	s.judgeRate(title, 3, "RabbitMQ with the same client", func(f figure) bool { return f.Peer == peerRabbit })
	return nil
}

func (r *rig) startAlone(site ferrySite) (*process, error) {
	if err := r.configure(site, r.port()); err != nil {
		return nil, err
	}
	return r.startSite(site, 0)
}

func leanAMQP10Route(at load.Endpoint, address string) load.Route {
	return load.Route{
		Publisher: func(ctx context.Context, window int) (load.Publisher, error) {
			socket, err := dialUntilDone(ctx, at)
			if err != nil {
				return nil, err
			}
			return leanamqp10.NewSender(socket, at.Login.User, at.Login.Password, address, window)
		},
		Consumer: func(ctx context.Context, window int) (load.Consumer, error) {
			socket, err := dialToRead(ctx, at)
			if err != nil {
				return nil, err
			}
			return leanamqp10.NewReceiver(socket, at.Login.User, at.Login.Password, address, window, load.AckEvery(window))
		},
	}
}

func libraryAMQP10Route(at load.Endpoint) load.Route {
	return load.Route{
		Publisher: func(ctx context.Context, window int) (load.Publisher, error) {
			client, err := dialAMQP10(ctx, at)
			if err != nil {
				return nil, err
			}
			sender, err := client.session.NewSender(ctx, inboxAddress, nil)
			return &amqp10Publisher{client, sender, make(chan amqp10.SendReceipt, window)}, err
		},
		Consumer: func(ctx context.Context, window int) (load.Consumer, error) {
			client, err := dialAMQP10(ctx, at)
			if err != nil {
				return nil, err
			}
			receiver, err := client.session.NewReceiver(ctx, inboxAddress, &amqp10.ReceiverOptions{Credit: int32(window)})
			return &amqp10Consumer{amqp10Client: client, receiver: receiver}, err
		},
	}
}

type amqp10Client struct {
	ctx     context.Context
	conn    *amqp10.Conn
	session *amqp10.Session
}

func dialAMQP10(ctx context.Context, at load.Endpoint) (amqp10Client, error) {
	c := amqp10Client{ctx: ctx}
	socket, err := dialUntilDone(ctx, at)
	if err != nil {
		return c, err
	}
	if c.conn, err = amqp10.NewConn(ctx, socket, &amqp10.ConnOptions{SASLType: amqp10.SASLTypePlain(at.Login.User, at.Login.Password)}); err == nil {
		c.session, err = c.conn.NewSession(ctx, nil)
	}
	return c, err
}

func (c amqp10Client) Close() { c.conn.Close() }

type amqp10Publisher struct {
	amqp10Client
	sender   *amqp10.Sender
	receipts chan amqp10.SendReceipt
}

func (p *amqp10Publisher) Publish(body []byte) error {
	if err := p.awaitUnsettled(cap(p.receipts) - 1); err != nil {
		return err
	}
	receipt, err := p.sender.SendWithReceipt(p.ctx, &amqp10.Message{Header: &amqp10.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{body}}, nil)
	if err == nil {
		p.receipts <- receipt
	}
	return err
}

func (p *amqp10Publisher) Push() error  { return nil }
func (p *amqp10Publisher) Flush() error { return p.awaitUnsettled(0) }

func (p *amqp10Publisher) awaitUnsettled(most int) error {
	for len(p.receipts) > most {
		receipt := <-p.receipts
		state, err := receipt.Wait(p.ctx)
		if _, accepted := state.(*amqp10.StateAccepted); !accepted {
			return errors.Join(err, fmt.Errorf("a message had the outcome %v", state))
		}
	}
	return nil
}

type amqp10Consumer struct {
	amqp10Client
	receiver *amqp10.Receiver
	last     *amqp10.Message
}

func (c *amqp10Consumer) Next() (body []byte, err error) {
	if err = c.acceptLast(c.ctx); err == nil {
		c.last, err = c.receiver.Receive(c.ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	return c.last.GetData(), nil
}

func (c *amqp10Consumer) acceptLast(ctx context.Context) error {
	last := c.last
	if c.last = nil; last == nil {
		return nil
	}
	return c.receiver.AcceptMessage(ctx, last)
}

func (c *amqp10Consumer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
	defer cancel()
	_ = errors.Join(c.acceptLast(ctx), c.session.Close(ctx)) // what stays queued is passed over by the next run
	c.amqp10Client.Close()
}
