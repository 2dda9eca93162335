package broker

import (
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// markOwner is the user to whom a client's dedupe ids and producers belong, so that nobody can have
// another's messages dropped as resends. It is empty for guest and for the node's own clients.
func (c *rights) markOwner() string {
	if c.permit.Allows == nil {
		return ""
	}
	return c.permit.User
}

// identity is what tells a resend of the message wherever it goes, if anything does.
func (r *Plan) identity() (id records.Digest, ok bool) {
	switch {
	case r.DedupeID != "" && r.sender != "":
		return records.DigestOf(r.vhost.name, "user", r.sender, r.DedupeID), true
	case r.DedupeID != "":
		return records.DigestOf(r.vhost.name, r.DedupeID), true
	case r.Dedupe && len(r.MessageID) > 0:
		return r.messageDigest(""), true
	}
	return id, false
}

// identityIn is what tells a resend in one queue. The other queues did not ask, so they take every copy.
func (r *Plan) identityIn(queue *Queue) (id records.Digest, ok bool) {
	if !routing.ValueOf(queue.Spec.Dedupe) || r.Dedupe || r.DedupeID != "" || len(r.MessageID) == 0 {
		return id, false
	}
	return r.messageDigest(queue.Spec.Name), true
}

// messageDigest counts a message id only for the same exchange, key and number
// of deaths, so that a consumer can pass a message on, or replay a dead letter.
func (r *Plan) messageDigest(queue string) records.Digest {
	value, _ := r.Properties().Headers.Get("x-death")
	deaths, _ := value.([]any)
	var count int64
	for _, each := range deaths {
		table, _ := each.(props.Table)
		count += table.Number("count")
	}
	return records.DigestOf(r.vhost.name, queue, string(r.MessageID), r.Message.Exchange, r.Message.Key, strconv.FormatInt(count, 10))
}

// screen settles a message that must not be stored: a resend, or one that would
// overtake a refused one. From any other it takes away the queues that have had it.
func (ch *Channel) screen(tx *store.Tx, r *Plan) (outcome Outcome, settled bool, err error) {
	if id, ok := r.identity(); ok {
		r.resent = r.vhost.ids.Has(tx, id)
	}
	if r.Producer != "" && !r.resent {
		highest, known := r.vhost.producers.Highest(tx, r.producerKey())
		switch {
		case !known && !r.vhost.producers.HaveRoom(tx, 1):
			return Rejected, true, dedupe.ErrTooManyProducers
		case known && r.Sequence <= highest:
			r.resent = true
		case ch.refusals.Overtaken(r.Producer, highest, r.Sequence):
			return Rejected, true, nil
		}
	}
	if settled = r.resent; !settled && len(r.MessageID) > 0 {
		r.Queues = slices.DeleteFunc(r.Queues, func(queue *Queue) bool {
			id, ok := r.identityIn(queue)
			had := ok && r.vhost.ids.Has(tx, id)
			r.resent = r.resent || had
			return had
		})
	}
	r.mustSync = r.resent // the first copy may not be on disk yet
	return Placed, settled, nil
}

// remember records the identity of a message that has been placed.
func (b *Broker) remember(tx *store.Tx, r *Plan) {
	if id, ok := r.identity(); ok {
		r.vhost.ids.Add(tx, id, !r.lasting)
	}
	for _, queue := range r.Queues {
		if id, ok := r.identityIn(queue); ok {
			r.vhost.ids.Add(tx, id, queue.durabilityOf(r) == message.Transient)
		}
	}
	if r.Producer != "" {
		r.vhost.producers.Advance(tx, r.producerKey(), r.Sequence, r.lasting)
	}
}

func (r *Plan) producerKey() string { return r.vhost.producers.Key(r.sender, r.Producer) }
