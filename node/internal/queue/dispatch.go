package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Advance brings the queue up to date: it delivers what it can, then applies its limits.
func (q *Queue) Advance(tx *store.Tx, now time.Duration) {
	if q.abandoned(now) {
		q.owner.Expired(tx)
		return
	}
	q.releaseDue(tx, now)
	if q.Spec.Is(routing.Stream) {
		q.timeline().serve(tx, now)
		q.timeline().retain(tx, now)
	} else {
		if q.gate.state == servingOnceSynced {
			now = min(now, q.gate.askedAt) // a consumer is there, so the wait for the disk expires nothing
		}
		if q.refilled { // as in RabbitMQ, a requeued message must fit the limits before it is offered again
			q.refilled = false
			q.Limit.enforce(tx, now)
		}
		if q.gate.state == servingOn {
			q.serve(tx, now)
		}
		q.Limit.enforce(tx, now)
	}
	if q.Browser.consumers.count > 0 {
		q.Browser.serve(tx, now)
	}
	if q.stats.unsaved {
		q.saveState(tx)
	}
	q.owner.Advanced(tx)
}

// serve hands ready messages to consumers, until none has room or the next message cannot be given out yet.
func (q *Queue) serve(tx *store.Tx, now time.Duration) {
	for {
		room, particular := q.consumers.wants()
		if !room {
			return
		}
		head, ok := q.liveHead(tx, now)
		if !ok || q.mustLoad(tx, head.Entry) {
			return
		}
		msg, ok := q.read(tx, head.Entry)
		if !ok {
			q.dropIfDamaged(tx, head)
			return
		}
		var taker *Consumer
		var within *group
		if particular || msg.Grouped() {
			taker, within = q.consumers.chooseFor(&message.Parsed{Message: msg})
		} else {
			taker = q.consumers.choose(nil)
		}
		if taker == nil {
			if q.Spec.GroupBy == nil && within == nil {
				q.consumers.serveSelectors(tx, now)
			}
			return
		}
		taker.Receiver.Deliver(tx, q.handOut(tx, head, msg, taker, within, taker.AutoAck))
	}
}

// read decodes a stored message.
func (q *Queue) read(tx *store.Tx, entry store.Entry) (message.Message, bool) {
	msg := message.Message{Exchange: q.lastRead.exchange, Key: q.lastRead.key}
	stored, err := tx.Read(entry.Body)
	if err == nil {
		err = msg.Decode(stored)
	}
	q.lastRead.exchange, q.lastRead.key = msg.Exchange, msg.Key
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		q.engine.logger.Error("cannot read a queued message", "queue", q.Spec.Name, "error", err)
	}
	return msg, err == nil
}

// mustLoad reports whether a message has yet to come from a slow disk. The queue advances once it has.
func (q *Queue) mustLoad(tx *store.Tx, entry store.Entry) bool {
	if !tx.Slow(entry.Body) {
		return false
	}
	if !q.loading {
		q.loading = true
		tx.AfterLoad(entry.Body, func(tx *store.Tx) {
			if q.loading = false; !q.engine.stopped {
				q.Touch()
			}
		})
	}
	return true
}

// Get hands out one message. It says to ask again after a sync if a message may be there then.
// While patient, it also waits for those that are not on disk yet, if they could come first.
func (q *Queue) Get(tx *store.Tx, autoAck, patient bool) (d Delivery, found, again bool) {
	q.gate.open(tx)
	hidden := patient && q.keys.visible < q.keys.last
	if q.gate.state != servingOn || hidden && len(q.levels) > 1 {
		return d, false, true
	}
	q.Use(tx)
	head, ok := q.liveHead(tx, tx.Now())
	if !ok { // perhaps only because of a long run of expired messages
		return d, false, hidden || !q.engine.deadLetters.overflowing(q) && slices.ContainsFunc(q.levels, func(b *level) bool {
			_, ready := b.head(tx, q.keys.visible)
			return ready
		})
	}
	msg, ok := q.read(tx, head.Entry)
	if !ok {
		return d, false, q.dropIfDamaged(tx, head) || hidden
	}
	return q.handOut(tx, head, msg, nil, nil, autoAck), true, false
}

// handOut takes a message out of the ready ones. With no consumer, it answers a Get.
func (q *Queue) handOut(tx *store.Tx, taken item, msg message.Message, taker *Consumer, within *group, autoAck bool) Delivery {
	msg.Seen = q.pass(taken) || msg.Seen
	q.held++
	q.consumers.joinGroup(within)
	var extra props.Table
	if returns := q.returns.byKey[taken.Key]; returns > 0 {
		extra = props.Table{{Name: "x-delivery-count", Value: returns}}
	}
	d := Delivery{Message: msg, Born: taken.Born, Held: Held{queue: q, level: taken.level, group: within, key: taken.Key, size: bodyBytes(taken.Entry), autoAck: autoAck}}
	d.Held.seen, d.Failures = msg.Seen, q.returns.failures(taken.Key, msg.Seen)
	d.AwaitsCount = !autoAck && q.returns.countDelivery(tx, taken.Entry) && msg.Seen
	q.complete(&d, taker, extra)
	return d
}

// complete counts a delivery, and gives its message the headers that a consumer sees.
func (q *Queue) complete(d *Delivery, taker *Consumer, extra props.Table) {
	if q.stats.traffic.Delivered++; d.Message.Seen {
		q.stats.traffic.Redelivered++
	}
	d.Message.DropInstructions()
	if d.Headers = q.engine.stamps.Headers(d.Message.Path); extra != nil {
		d.Headers = props.AppendFields(slices.Clip(d.Headers), extra)
	}
	if taker != nil {
		if !d.Held.autoAck {
			d.Held.consumer = taker
			taker.holding++
		}
		q.consumers.rejoin(taker)
	}
}

// Busy reports whether the queue is about to advance by itself, and may then deliver messages that it already has.
func (q *Queue) Busy(tx *store.Tx) bool {
	return q.gate.state == servingOnceSynced || q.loading || q.alarm.IsSet() && q.alarmAt <= tx.Now()
}
