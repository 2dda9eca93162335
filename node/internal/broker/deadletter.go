package broker

import (
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// Why a message died, in RabbitMQ's words.
const (
	reasonExpired       = "expired"
	reasonMaxLength     = "maxlen"
	reasonRejected      = "rejected"
	reasonDeliveryLimit = "delivery_limit"
)

// deathBytes is about what the x-death headers add to a message.
const deathBytes = 256

type deadLetter struct {
	from    *Queue
	message message.Message
	reason  string
}

// kill removes and counts a message. If the queue has a dead-letter exchange, the same record hands it to the backlog for that.
func (q *Queue) kill(tx *store.Tx, dead item, reason string) {
	if q.spec.DeadLetter != nil {
		q.vhost.broker.deadLetters.add(tx, q, dead.Entry, reason)
	}
	q.remove(tx, dead.band, dead.Key)
	*q.counts.of(reason)++
	q.unsaved = true
}

func (q *Queue) killHeld(tx *store.Tx, held unacked, reason string) {
	q.held--
	if entry, ok := tx.Next(held.band.list, held.key-1); ok {
		q.kill(tx, item{Entry: entry, band: held.band}, reason)
	}
}

// of is the count of the messages that died for a reason.
func (c *counts) of(reason string) *int64 {
	switch reason {
	case reasonExpired:
		return &c.expired
	case reasonMaxLength:
		return &c.overflowed
	}
	return &c.discarded
}
