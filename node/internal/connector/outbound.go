package connector

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// stallAfter is how long confirms may take before status says so. The pump goes on waiting.
const stallAfter = 15 * time.Second

const largeBytes = 1 << 20

var errRefused = errors.New("it refused a message, as when a queue there is full")

// pending is a message that the pump holds from the staging queue.
type pending struct {
	tag        uint64
	position   uint64 // in the staging queue, so it is the same on every connection
	message    message.Message
	publishing amqp.Publishing
	echo       bool
	unfit      error // why the outside broker can never take it

	confirm  *amqp.DeferredConfirmation // nil unless this attempt has sent it
	returned bool
}

func (each *pending) sendable() bool { return !each.echo && each.unfit == nil }

// runOutbound publishes the staging queue's messages a batch at a time, and acknowledges those that were confirmed.
// It returns nil after parking a message that cost it the channel.
func (p *pump) runOutbound(l *remote, client *broker.Client) error {
	if err := l.exists(p.end.Queue, p.end.Exchange); err != nil {
		return err
	}
	if err := l.channel.Confirm(false); err != nil {
		return err
	}
	// The library drops a return that finds no room.
	returns := l.channel.NotifyReturn(make(chan amqp.Return, windowMessages))
	l.setUp.Stop()

	session := client.NewChannel(0)
	session.SetPrefetch(windowMessages, false)
	if err := p.consumeStaging(client, session); err != nil {
		return err
	}
	p.health.connected()
	for {
		if _, ok := await(p, l, client.Ready()); !ok {
			return l.ctx.Err()
		}
		// The broker bounds the bytes of what one Take gives.
		held, err := p.pack(l, client.Take(nil))
		if err != nil {
			return err
		}
		for len(held) > 0 {
			batch := p.nextBatch(held)
			p.publish(l, batch, returns)
			if len(batch) == 1 && batch[0].sendable() && batch[0].confirm == nil {
				batch[0].unfit = p.poisonCause(l, &batch[0])
			}
			done, refusal := p.judge(batch)
			if done > 0 {
				p.suspect = suspect{}
				if err := session.Settle(broker.Settlement{Tag: batch[done-1].tag, Multiple: true}); err != nil {
					return err
				}
			}
			held, p.sendSingly = held[done:], max(p.sendSingly-done, 0)
			switch closed := l.ctx.Err() != nil || l.channel.IsClosed(); {
			case closed && refusal == nil && batch[0].unfit != nil:
				p.sendSingly = windowMessages
				p.health.working()
				return nil
			case closed:
				if tolerated(l.refusal()) > 0 {
					p.sendSingly = windowMessages
				}
				return amqp.ErrClosed
			case refusal != nil:
				p.sendSingly = windowMessages
				p.backOff(l.ctx, refusal)
			default:
				p.health.working()
			}
		}
	}
}

// nextBatch sends a large message alone. If it is over the outside broker's limit, the confirms of others would be lost with the channel.
func (p *pump) nextBatch(held []pending) []pending {
	if p.sendSingly > 0 {
		return held[:1]
	}
	if at := slices.IndexFunc(held, func(each pending) bool { return len(each.message.Body) > largeBytes }); at >= 0 {
		return held[:max(at, 1)]
	}
	return held
}

func (p *pump) consumeStaging(client *broker.Client, session *broker.Channel) error {
	consumer := broker.ConsumerSpec{Queue: p.end.Staging, Tag: "shovel", Exclusive: true}
	err := session.Consume(consumer)
	if refusal, ok := errors.AsType[*errs.Error](err); ok && refusal.Kind == errs.NotFound {
		// A client has deleted it. It comes back as the topology has it.
		if _, err = client.DeclareQueue(routing.QueueSpec{Name: p.end.Staging, Durable: true}, false); err == nil {
			err = session.Consume(consumer)
		}
	}
	return err
}

func (p *pump) pack(l *remote, events []broker.Event) (held []pending, err error) {
	for _, event := range events {
		switch event.Kind {
		case broker.Cancelled:
			return nil, fmt.Errorf("a client deleted queue %q here", p.end.Staging)
		case broker.Delivered:
			next := pending{tag: event.Tag, position: event.Position, message: event.Message}
			next.publishing, next.echo, next.unfit = p.toOutside(event, l.login.user, l.connection.Config.FrameSize)
			held = append(held, next)
		}
	}
	return held, nil
}

// publish sends a batch, and waits until the outside broker has answered or the connection has ended.
func (p *pump) publish(l *remote, batch []pending, returns <-chan amqp.Return) {
	reported := make(chan struct{})
	stall := time.AfterFunc(stallAfter, func() {
		p.health.failed(fmt.Errorf("it has confirmed nothing for %v", stallAfter))
		close(reported)
	})
	for i := range batch {
		each := &batch[i]
		each.confirm, each.returned = nil, false
		if each.sendable() && l.ctx.Err() == nil {
			var err error
			if each.confirm, err = l.channel.PublishWithDeferredConfirm(p.end.Exchange, p.keyOf(each), true, false, each.publishing); err != nil && !l.channel.IsClosed() {
				l.fail(err)
			}
		}
	}
	for _, each := range batch {
		if each.confirm != nil {
			select {
			case <-each.confirm.Done():
			case <-l.socket.gone:
			}
		}
	}
	if !stall.Stop() {
		<-reported
	}
	// A return comes before its confirm. What was confirmed later than this is judged unconfirmed,
	// since its return might be missed.
	for i := range batch {
		if each := &batch[i]; each.confirm != nil && !each.confirm.Acked() {
			each.confirm = nil
		}
	}
	for range len(returns) {
		p.markReturned(batch, <-returns)
	}
}

func (p *pump) keyOf(each *pending) string {
	if p.end.Queue != "" {
		return p.end.Queue
	}
	return each.message.Key
}

// markReturned finds the message that a return, which carries no number, stands for. Where the
// outside broker has altered its headers, every likely one is marked: a repeat is better than a loss.
func (p *pump) markReturned(batch []pending, returned amqp.Return) {
	encoded, body, _ := splitContent(returned.Body) // what cannot be read matches nothing
	properties, _ := props.Decode(encoded)
	back := publishingOf(&properties, body)
	var likely []*pending
	for i := range batch {
		each := &batch[i]
		if !each.sendable() || p.keyOf(each) != returned.RoutingKey || each.publishing.MessageId != back.MessageId || !bytes.Equal(each.message.Body, body) {
			continue
		}
		if !each.returned && reflect.DeepEqual(withoutBody(each.publishing), withoutBody(back)) {
			each.returned = true
			return
		}
		likely = append(likely, each)
	}
	for _, each := range likely {
		each.returned = true
	}
	for i := 0; len(likely) == 0 && i < len(batch); i++ {
		batch[i].returned = true
	}
}

func withoutBody(publishing amqp.Publishing) amqp.Publishing {
	publishing.Body = nil
	return publishing
}

// judge counts the messages at the head of a batch that are done, and says what stopped the next.
// That one and all behind it are sent again, so the last copies are in order.
func (p *pump) judge(batch []pending) (done int, refusal error) {
	for i, each := range batch {
		switch {
		case each.echo:
		case each.unfit != nil:
			if !p.Park(p.end.Lane, fmt.Sprintf("%s cannot take it: %s", p.end.Broker, printable(each.unfit.Error())), each.message) {
				return i, fmt.Errorf("there is no room to park a message that it cannot take: %w", each.unfit)
			}
		case each.confirm == nil:
			return i, errRefused
		case !each.returned:
		case p.end.Queue != "":
			return i, fmt.Errorf("it has no queue %q", p.end.Queue)
		// Waiting for a binding would hold up every other key.
		case !p.Park(p.end.Lane, fmt.Sprintf("no binding of exchange %q on %s matches", p.end.Exchange, p.end.Broker), each.message):
			return i, fmt.Errorf("no binding of exchange %q matches a message, and there is no room to park it", p.end.Exchange)
		}
	}
	return len(batch), nil
}
