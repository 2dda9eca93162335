package outside

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// stallAfter is how long confirms may take before status says so. The pump goes on waiting.
const stallAfter = 15 * time.Second

var errRefused = errors.New("it refused a message, as when a queue there is full")

// parcel is a message that the pump holds from the stand-in.
type parcel struct {
	tag        uint64
	message    broker.Message
	publishing amqp.Publishing
	echo       bool

	confirm  *amqp.DeferredConfirmation // nil unless this attempt has sent it
	returned bool
}

// sendOut publishes the stand-in's messages a batch at a time, and acknowledges those that were confirmed.
func (p *pump) sendOut(l *link, client *broker.Client) error {
	if err := l.exists(p.end.Queue, p.end.Exchange); err != nil {
		return err
	}
	if err := l.channel.Confirm(false); err != nil {
		return err
	}
	// The library drops a return that finds no room.
	returns := l.channel.NotifyReturn(make(chan amqp.Return, windowMessages))
	l.setUp.Stop()

	session := client.NewSession(0)
	session.SetPrefetch(windowMessages, false)
	if err := p.consumeStandIn(client, session); err != nil {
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
			batch := held
			if p.cautious > 0 {
				batch = held[:1]
			}
			p.publish(l, batch, returns)
			done, refusal := p.judge(batch)
			if done > 0 {
				if err := session.Settle(broker.Settlement{Tag: batch[done-1].tag, Multiple: true}); err != nil {
					return err
				}
			}
			held, p.cautious = held[done:], max(p.cautious-done, 0)
			switch {
			case l.ctx.Err() != nil || l.channel.IsClosed():
				return amqp.ErrClosed
			case refusal != nil:
				p.cautious = windowMessages
				p.backOff(l.ctx, refusal)
			default:
				p.health.working()
			}
		}
	}
}

func (p *pump) consumeStandIn(client *broker.Client, session *broker.Session) error {
	consumer := broker.ConsumerSpec{Queue: p.end.StandIn, Tag: "shovel", Exclusive: true}
	err := session.Consume(consumer)
	if refusal, ok := errors.AsType[*broker.Error](err); ok && refusal.Kind == broker.NotFound {
		// A client has deleted it. It comes back as the topology has it.
		if _, err = client.DeclareQueue(broker.QueueSpec{Name: p.end.StandIn, Durable: true}, false); err == nil {
			err = session.Consume(consumer)
		}
	}
	return err
}

func (p *pump) pack(l *link, events []broker.Event) (held []parcel, err error) {
	for _, event := range events {
		switch event.Kind {
		case broker.Cancelled:
			return nil, fmt.Errorf("a client deleted queue %q here", p.end.StandIn)
		case broker.Delivered:
			next := parcel{tag: event.Tag, message: event.Message}
			if next.publishing, next.echo, err = p.toOutside(event, l.login.user); err != nil {
				return nil, err
			}
			held = append(held, next)
		}
	}
	return held, nil
}

// publish sends a batch, and waits until the outside broker has answered or the link has ended.
func (p *pump) publish(l *link, batch []parcel, returns <-chan amqp.Return) {
	reported := make(chan struct{})
	stall := time.AfterFunc(stallAfter, func() {
		p.health.failed(fmt.Errorf("it has confirmed nothing for %v", stallAfter))
		close(reported)
	})
	for i := range batch {
		each := &batch[i]
		each.confirm, each.returned = nil, false
		if !each.echo && l.ctx.Err() == nil {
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

func (p *pump) keyOf(each *parcel) string {
	if p.end.Queue != "" {
		return p.end.Queue
	}
	return each.message.Key
}

// markReturned finds the message that a return, which carries no number, stands for. Where the
// outside broker has altered its headers, every likely one is marked: a repeat is better than a loss.
func (p *pump) markReturned(batch []parcel, returned amqp.Return) {
	var likely []*parcel
	for i := range batch {
		each := &batch[i]
		if each.echo || p.keyOf(each) != returned.RoutingKey || each.publishing.MessageId != returned.MessageId || !bytes.Equal(each.message.Body, returned.Body) {
			continue
		}
		if !each.returned && sameProperties(each.publishing, returned) {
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

func sameProperties(sent amqp.Publishing, back amqp.Return) bool {
	return sent.CorrelationId == back.CorrelationId && sent.ReplyTo == back.ReplyTo && sent.Type == back.Type && sent.AppId == back.AppId &&
		sent.ContentType == back.ContentType && sent.ContentEncoding == back.ContentEncoding && sent.Expiration == back.Expiration &&
		sent.Priority == back.Priority && sent.DeliveryMode == back.DeliveryMode && sent.Timestamp.Equal(back.Timestamp) &&
		(len(sent.Headers)+len(back.Headers) == 0 || reflect.DeepEqual(sent.Headers, back.Headers))
}

// judge counts the messages at the head of a batch that are finished with, and says what stopped the next.
// That one and all behind it are sent again, so the last copies are in order.
func (p *pump) judge(batch []parcel) (done int, refusal error) {
	for i, each := range batch {
		switch {
		case each.echo:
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
