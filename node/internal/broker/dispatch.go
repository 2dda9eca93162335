package broker

import (
	"time"

	"github.com/ferrymq/ferry/store"
)

// serving says whether a queue may hand out messages. Before it does, the disk
// must say that it might have: then, after a crash, every message that a
// consumer could have seen is flagged as redelivered, at no cost per message.
type serving int

const (
	servingOff serving = iota
	servingOnceSynced
	servingOn
)

func (q *Queue) startServing(tx *store.Tx) {
	switch {
	case q.serving != servingOff:
	case !q.durable():
		q.serving = servingOn
	default:
		q.serving = servingOnceSynced
		q.servingTurn++
		turn := q.servingTurn
		q.saveState(tx)
		tx.AfterSync(func(tx *store.Tx) {
			if q.servingTurn == turn && q.serving == servingOnceSynced {
				q.serving = servingOn
				q.touch()
				q.vhost.broker.Finish(tx)
			}
		})
	}
}

func (q *Queue) stopServing(tx *store.Tx) {
	if q.serving != servingOff {
		q.serving = servingOff
		q.saveState(tx)
	}
}

// advance brings the queue up to date: it delivers what it can, then applies its limits.
func (q *Queue) advance(tx *store.Tx, now time.Duration) {
	q.killRejected(tx, now)
	for q.serving == servingOn {
		taker := q.pickConsumer()
		if taker < 0 {
			break
		}
		head, ok := q.liveHead(tx, now)
		if !ok || !q.deliver(tx, head, q.consumers[taker].session, q.consumers[taker], q.consumers[taker].spec.AutoAck) {
			break
		}
		q.nextConsumer = taker + 1
	}
	q.enforceLimits(tx, now)
	if q.unsaved {
		q.saveState(tx)
	}
	q.notify(tx)
}

// pickConsumer finds, in turn, the next consumer that can take a message, or -1.
func (q *Queue) pickConsumer() int {
	for i := range q.consumers {
		at := (q.nextConsumer + i) % len(q.consumers)
		if each := q.consumers[at]; each.freeSlots() > 0 {
			return at
		}
	}
	return -1
}

// fetch hands out one message. It says to try again if it was stopped by a long run of expired ones.
func (q *Queue) fetch(tx *store.Tx, session *Session, autoAck bool) (found, again bool) {
	q.touch()
	if head, ok := q.liveHead(tx, tx.Now()); ok {
		return q.deliver(tx, head, session, nil, autoAck), false
	}
	_, again = q.head(tx)
	return false, again
}

// read decodes a stored message.
func (q *Queue) read(tx *store.Tx, entry store.Entry) (Message, bool) {
	message := Message{Exchange: q.lastExchange, Key: q.lastRoutingKey}
	stored, err := tx.Read(entry.Body)
	if err == nil {
		err = message.Decode(stored)
	}
	q.lastExchange, q.lastRoutingKey = message.Exchange, message.Key
	if err != nil {
		q.vhost.broker.logger.Error("cannot read a queued message", "queue", q.spec.Name, "error", err)
	}
	return message, err == nil
}

func (q *Queue) deliver(tx *store.Tx, head store.Entry, session *Session, taker *consumer, autoAck bool) bool {
	message, ok := q.read(tx, head)
	if !ok {
		return false
	}
	session.lastTag++
	held := unacked{tag: session.lastTag, key: head.Key, size: bodyBytes(head), queue: q}
	q.held++
	event := Event{
		Kind: Fetched, Session: session, Tag: held.tag, Redelivered: q.pass(head) || message.Seen,
		Message: message, Headers: q.vhost.broker.stamps.headers(message.Path),
	}
	if taker != nil {
		event.Kind, event.ConsumerTag = Delivered, taker.spec.Tag
	} else {
		event.Remaining = q.admitted()
	}
	if autoAck {
		event.autoAck = held
	} else {
		if held.consumer = taker; taker != nil {
			taker.holding++
		}
		session.unacked.add(held)
	}
	session.client.post(event)
	return true
}
