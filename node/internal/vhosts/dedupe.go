package vhosts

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

// identity is what tells a resend of the message wherever it goes, if anything does.
func (r *Plan) identity() (id records.Digest, ok bool) {
	switch {
	case r.DedupeID != "" && r.Sender != "":
		return records.DigestOf(r.Host.Name, "user", r.Sender, r.DedupeID), true
	case r.DedupeID != "":
		return records.DigestOf(r.Host.Name, r.DedupeID), true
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
	return records.DigestOf(r.Host.Name, queue, string(r.MessageID), r.Message.Exchange, r.Message.Key, strconv.FormatInt(count, 10))
}

// Screen settles a message that must not be stored: a resend, or one that would
// overtake a refused one. From any other it takes away the queues that have had it.
func (r *Plan) Screen(tx *store.Tx, refusals *dedupe.Refusals) (outcome Outcome, settled bool, err error) {
	if id, ok := r.identity(); ok {
		r.Resent = r.Host.IDs.Has(tx, id)
	}
	if r.Producer != "" && !r.Resent {
		highest, known := r.Host.Producers.Highest(tx, r.ProducerKey())
		switch {
		case !known && !r.Host.Producers.HaveRoom(tx, 1):
			return Rejected, true, dedupe.ErrTooManyProducers
		case known && r.Sequence <= highest:
			r.Resent = true
		case refusals.Overtaken(r.Producer, highest, r.Sequence):
			return Rejected, true, nil
		}
	}
	if settled = r.Resent; !settled && len(r.MessageID) > 0 {
		r.Queues = slices.DeleteFunc(r.Queues, func(queue *Queue) bool {
			id, ok := r.identityIn(queue)
			had := ok && r.Host.IDs.Has(tx, id)
			r.Resent = r.Resent || had
			return had
		})
	}
	r.MustSync = r.Resent // the first copy may not be on disk yet
	return Placed, settled, nil
}

// remember records the identity of a message that has been placed.
func (set *Set) remember(tx *store.Tx, r *Plan) {
	if id, ok := r.identity(); ok {
		r.Host.IDs.Add(tx, id, !r.Lasting)
	}
	for _, queue := range r.Queues {
		if id, ok := r.identityIn(queue); ok {
			r.Host.IDs.Add(tx, id, queue.durabilityOf(r) == message.Transient)
		}
	}
	if r.Producer != "" {
		r.Host.Producers.Advance(tx, r.ProducerKey(), r.Sequence, r.Lasting)
	}
}

// ProducerKey names the message's producer among those of its vhost.
func (r *Plan) ProducerKey() string { return r.Host.Producers.Key(r.Sender, r.Producer) }
