package outside

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// bringIn publishes the outside queue's messages to the stand-in, which puts them on the shovel's lane.
func (p *pump) bringIn(l *link, client *broker.Client) error {
	deliveries, err := p.subscribe(l)
	if err != nil {
		return err
	}
	l.setUp.Stop()
	p.health.connected()

	session := client.NewSession(0)
	// Without confirms, a refusal would be silent.
	if err := session.EnableConfirms(); err != nil {
		return err
	}
	stored := make(chan uint64, windowMessages)
	var acknowledging sync.WaitGroup
	acknowledging.Go(func() { p.acknowledge(l, stored) })
	defer acknowledging.Wait()
	defer close(stored)

	var events []broker.Event
	for {
		l.socket.setHungry(true)
		delivery, ok := await(p, l, deliveries)
		if !ok {
			return errors.New("it cancelled the subscription, as when the queue is deleted")
		}
		l.socket.setHungry(false)
		message, echo := p.fromOutside(&delivery)
		l.socket.took(len(message.Properties) + len(message.Body))
		if !echo {
			// One at a time, so that after a failure it is known exactly which are stored.
			if err := session.Publish(l.ctx, []broker.Publication{{Message: message, Mandatory: true}}); err != nil {
				return fmt.Errorf("the next message of queue %q cannot be stored here: %w", p.end.Queue, err)
			}
			events = client.Take(events)
			// Once the shovel is gone, a client's binding to the stand-in could make a publish seem to succeed.
			if slices.ContainsFunc(events, turnedAway) || context.Cause(p.ctx) == errReplaced {
				return fmt.Errorf("exchange %q turned a message away; unbind any full queue from it", p.end.StandIn)
			}
		}
		stored <- delivery.DeliveryTag
	}
}

func turnedAway(event broker.Event) bool {
	return event.Kind == broker.Refused || event.Kind == broker.Returned
}

// acknowledge tells the outside broker of stored deliveries once they are on disk. It waits for
// the disk itself, because a message's own headers can ask for an earlier confirm.
func (p *pump) acknowledge(l *link, stored <-chan uint64) {
	for tag := range stored {
		for range len(stored) {
			tag = <-stored
		}
		// A failed write ends the link by itself, and the messages come again.
		if err := p.sync(nil); err != nil {
			l.fail(err)
		} else if l.channel.Ack(tag, true) == nil {
			p.health.working()
		}
	}
}

// sync makes an optional change, and waits until it and all before it are on disk.
func (p *pump) sync(change func(tx *store.Tx)) error {
	synced := make(chan struct{})
	p.Store.Update(func(tx *store.Tx) {
		if change != nil {
			change(tx)
		}
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	select {
	case <-synced:
		return nil
	case <-p.Store.Failed():
		return fmt.Errorf("the store has failed: %w", p.Store.Health().Err)
	}
}

func (p *pump) subscribe(l *link) (<-chan amqp.Delivery, error) {
	if p.end.Exchange != "" {
		if err := p.bindOwnQueue(l); err != nil {
			return nil, err
		}
	}
	if err := l.channel.Qos(windowMessages, 0, false); err != nil {
		return nil, err
	}
	return l.channel.Consume(p.end.Queue, "", false, false, false, false, nil)
}

// A value under bindingPrefix, in its first format, is the exchange and key of each binding
// that the end's own queue may have. AMQP cannot list them.
const bindingPrefix = "outside/bindings/1/"

// bindOwnQueue makes the queue that collects an exchange's messages, and unbinds what earlier topologies asked for.
func (p *pump) bindOwnQueue(l *link) error {
	end := p.end
	// Asking first keeps a misspelt name from leaving a queue behind.
	if err := l.exists("", end.Exchange); err != nil {
		return err
	}
	if _, err := l.channel.QueueDeclare(end.Queue, true, false, false, false, nil); err != nil {
		return err
	}
	record := bindingPrefix + string(broker.AppendNames(nil, end.Broker.Address, end.Broker.Vhost, end.Queue))
	var stale []string
	err := p.sync(func(tx *store.Tx) {
		value, _ := tx.Get(record)
		for pair := range slices.Chunk(broker.Names(value), 2) {
			if len(pair) == 2 && (pair[0] != end.Exchange || pair[1] != end.Key) {
				stale = append(stale, pair...)
			}
		}
		tx.Put(record, broker.AppendNames(broker.AppendNames(nil, stale...), end.Exchange, end.Key))
	})
	if err != nil {
		return err
	}
	// The new one comes first, so that a key which both match is never missed.
	if err := l.channel.QueueBind(end.Queue, end.Key, end.Exchange, false, nil); err != nil {
		return err
	}
	for pair := range slices.Chunk(stale, 2) {
		if err := l.channel.QueueUnbind(end.Queue, pair[1], pair[0], nil); err != nil {
			return err
		}
	}
	p.Store.Update(func(tx *store.Tx) { tx.Put(record, broker.AppendNames(nil, end.Exchange, end.Key)) })
	return nil
}
