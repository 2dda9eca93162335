package broker

import (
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
	message Message
	reason  string
}

// kill removes and counts a message. If the queue has a dead-letter exchange, it is routed there in the same record.
func (q *Queue) kill(tx *store.Tx, dead item, reason string) {
	if q.spec.DeadLetter != nil {
		if message, ok := q.read(tx, dead.Entry); ok {
			q.vhost.broker.addDeadLetter(deadLetter{from: q, message: message, reason: reason})
		} else if isDamaged(tx, dead.Entry) {
			q.remove(tx, dead.band, dead.Key)
			q.countDamaged(tx, 1)
			return
		}
	}
	q.remove(tx, dead.band, dead.Key)
	switch reason {
	case reasonExpired:
		q.counts.expired++
	case reasonMaxLength:
		q.counts.overflowed++
	default:
		q.counts.discarded++
	}
	q.unsaved = true
}

func (b *Broker) addDeadLetter(dead deadLetter) {
	b.deadLetters = append(b.deadLetters, dead)
	b.deadLetterBytes += len(dead.message.Properties) + len(dead.message.Body) + deathBytes
}

func (b *Broker) routeDeadLetters(tx *store.Tx) {
	for _, dead := range b.deadLetters {
		b.placeDeadLetter(tx, dead)
	}
	clear(b.deadLetters)
	b.deadLetters = b.deadLetters[:0]
}
