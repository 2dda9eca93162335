package connector

import (
	"context"
	"errors"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A value under bindingPrefix, in its first format, is the exchange and key of each binding
// that the end's own queue may have. AMQP cannot list them.
const bindingPrefix = "outside/bindings/1/"

func bindingKey(end topology.OutsideEnd) string {
	return bindingPrefix + string(message.AppendNames(nil, end.Broker.Address, end.Broker.Vhost, end.Queue))
}

// bindOwnQueue makes the queue that collects an exchange's messages, and unbinds what earlier topologies asked for.
func (p *pump) bindOwnQueue(l *remote, end topology.OutsideEnd) error {
	// Asking first keeps a misspelt name from leaving a queue behind.
	if err := l.exists("", end.Exchange); err != nil {
		return err
	}
	if _, err := l.channel.QueueDeclare(end.Queue, true, false, false, false, nil); err != nil {
		return err
	}
	record := bindingKey(end)
	var stale []string
	err := p.sync(func(tx *store.Tx) {
		value, _ := tx.Get(record)
		for pair := range slices.Chunk(message.Names(value), 2) {
			if len(pair) == 2 && (pair[0] != end.Exchange || pair[1] != end.Key) {
				stale = append(stale, pair...)
			}
		}
		tx.Put(record, message.AppendNames(message.AppendNames(nil, stale...), end.Exchange, end.Key))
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
	p.Store.Update(func(tx *store.Tx) { tx.Put(record, message.AppendNames(nil, end.Exchange, end.Key)) })
	return nil
}

// abandons reports whether the pump has been stopped by a topology in which no end reads its own queue.
// Only the name counts, since two addresses may lead to one broker.
func (p *pump) abandons() (ends []topology.OutsideEnd, abandoned bool) {
	change, ok := errors.AsType[*replacement](context.Cause(p.ctx))
	if !ok || !p.end.Inbound || p.end.Exchange == "" {
		return nil, false
	}
	return change.ends, !slices.ContainsFunc(change.ends, func(end topology.OutsideEnd) bool { return end.Inbound && end.Queue == p.end.Queue })
}

// removeOwnQueue keeps a removed shovel's queue from filling for ever, and deletes it if it is empty. It uses
// the connection that is open: a broker that has left the topology is not dialled, nor sent a password, again.
func (p *pump) removeOwnQueue(l *remote, ends []topology.OutsideEnd) error {
	// A shovel that was only renamed must miss nothing, so its new queue is bound first.
	for _, end := range ends {
		if end.Inbound && end.Exchange == p.end.Exchange && end.Broker == p.end.Broker && !p.hasBound(end) {
			if err := p.bindOwnQueue(l, end); err != nil {
				return err
			}
		}
	}
	if err := l.channel.QueueUnbind(p.end.Queue, p.end.Key, p.end.Exchange, nil); err != nil {
		return err
	}
	p.Store.Update(func(tx *store.Tx) { tx.Delete(bindingKey(p.end)) })
	_, err := l.channel.QueueDelete(p.end.Queue, true, true, false)
	return err
}

func (p *pump) hasBound(end topology.OutsideEnd) (bound bool) {
	p.Store.Update(func(tx *store.Tx) { _, bound = tx.Get(bindingKey(end)) })
	return bound
}
