package broker

import (
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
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
		q.servingAskedAt = tx.Now()
		q.saveState(tx)
		tx.AfterSyncOrStall(func(tx *store.Tx) {
			if q.servingTurn == turn && q.serving == servingOnceSynced {
				q.serving = servingOn
				if !q.deleted {
					q.serve(tx, q.servingAskedAt)
				}
				q.touch()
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
	if q.abandoned(now) {
		q.vhost.deleteQueue(tx, q)
		return
	}
	q.releaseDue(tx, now)
	if q.spec.Is(routing.Stream) {
		q.serveStream(tx, now)
		q.retain(tx, now)
	} else {
		if q.serving == servingOnceSynced {
			now = min(now, q.servingAskedAt) // a consumer is there, so the wait for the disk expires nothing
		}
		if q.refilled { // as in RabbitMQ, a requeued message must fit the limits before it is offered again
			q.refilled = false
			q.enforceLimits(tx, now)
		}
		if q.serving == servingOn {
			q.serve(tx, now)
		}
		q.enforceLimits(tx, now)
	}
	if q.typePending {
		q.changeTypeIfIdle(tx)
	}
	if q.unsaved {
		q.saveState(tx)
	}
	q.notify(tx)
}

func (q *Queue) serve(tx *store.Tx, now time.Duration) {
	for {
		room, particular := q.wants()
		if !room {
			return
		}
		head, ok := q.liveHead(tx, now)
		if !ok || q.mustLoad(tx, head.Entry) {
			return
		}
		message, ok := q.read(tx, head.Entry)
		if !ok {
			q.dropIfDamaged(tx, head)
			return
		}
		var taker *consumer
		var within *group
		if particular {
			seen := message // only this path pays for the allocation
			taker, within = q.chooseFor(&content{message: &seen})
		} else {
			taker = q.choose(nil)
		}
		if taker == nil {
			if q.spec.GroupBy == nil {
				q.serveSelectors(tx, now)
			}
			return
		}
		q.deliver(tx, head, message, taker.channel, taker, within, taker.spec.AutoAck)
	}
}

// fetch hands out one message. It says to try again if it was stopped by a long run of expired ones.
func (q *Queue) fetch(tx *store.Tx, session *Channel, autoAck bool) (found, again bool) {
	q.touch()
	q.usedAt = tx.Now()
	head, ok := q.liveHead(tx, tx.Now())
	if !ok {
		return false, !q.vhost.broker.deadLetters.overflowing(q) && slices.ContainsFunc(q.bands, func(b *band) bool {
			_, ready := b.head(tx, q.visibleKey)
			return ready
		})
	}
	message, ok := q.read(tx, head.Entry)
	if ok {
		q.deliver(tx, head, message, session, nil, nil, autoAck)
	}
	return ok, !ok && q.dropIfDamaged(tx, head)
}

// read decodes a stored message.
func (q *Queue) read(tx *store.Tx, entry store.Entry) (message.Message, bool) {
	message := message.Message{Exchange: q.lastExchange, Key: q.lastRoutingKey}
	stored, err := tx.Read(entry.Body)
	if err == nil {
		err = message.Decode(stored)
	}
	q.lastExchange, q.lastRoutingKey = message.Exchange, message.Key
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		q.vhost.broker.logger.Error("cannot read a queued message", "queue", q.spec.Name, "error", err)
	}
	return message, err == nil
}

func (q *Queue) deliver(tx *store.Tx, taken item, message message.Message, session *Channel, taker *consumer, within *group, autoAck bool) {
	message.Seen = q.pass(taken) || message.Seen
	q.held++
	q.joinGroup(within)
	var extra props.Table
	if returns := q.returns[taken.Key]; returns > 0 {
		extra = props.Table{{Name: "x-delivery-count", Value: returns}}
	}
	q.hand(session, taker, unacked{key: taken.Key, size: bodyBytes(taken.Entry), queue: q, band: taken.band, group: within}, autoAck, message, extra)
	posted := &session.client.outbox[len(session.client.outbox)-1]
	posted.Position, posted.Born = taken.Key, taken.Born
	posted.awaitsCount = !autoAck && q.countDelivery(tx, taken.Entry) && message.Seen
}

// hand numbers a delivery and posts it. With no consumer, it answers a Get.
func (q *Queue) hand(session *Channel, taker *consumer, held unacked, autoAck bool, msg message.Message, extra props.Table) {
	if q.traffic.Delivered++; msg.Seen {
		q.traffic.Redelivered++
	}
	q.vhost.quota.BookDelivery()
	session.lastTag++
	held.tag = session.lastTag
	if msg.Instructed {
		msg.Properties = message.WithoutInstructions(msg.Properties)
	}
	event := Event{
		Kind: Fetched, Channel: session, Tag: held.tag, Redelivered: msg.Seen,
		Message: msg, Headers: q.vhost.broker.stamps.Headers(msg.Path),
	}
	if extra != nil {
		event.Headers = props.AppendFields(slices.Clip(event.Headers), extra)
	}
	if taker != nil {
		event.Kind, event.ConsumerTag = Delivered, taker.spec.Tag
		taker.rejoin()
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
}
