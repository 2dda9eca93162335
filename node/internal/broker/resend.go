package broker

import (
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A message's id, or its producer's sequence, is stored in the same record as
// the message, and is transient if that is. So after any crash a resend is
// dropped exactly if the first copy survived.
const (
	idWindow = 24 * time.Hour
	maxIDs   = 500_000
	idList   = "resends"
)

// knownIDs remembers the messages that have been accepted. It is read from the store when first needed.
type knownIDs struct {
	name    string
	list    *store.List // of digests, oldest first
	digests map[records.Digest]struct{}
}

func (k *knownIDs) has(tx *store.Tx, id records.Digest) bool {
	if k.list == nil {
		k.list, k.digests = tx.List(k.name), map[records.Digest]struct{}{}
		for entry, ok := tx.Next(k.list, 0); ok; entry, ok = tx.Next(k.list, entry.Key) {
			k.digests[readDigest(tx, entry)] = struct{}{}
		}
	}
	k.forgetOld(tx)
	_, known := k.digests[id]
	return known
}

func (k *knownIDs) add(tx *store.Tx, id records.Digest, transient bool) {
	if !k.has(tx, id) {
		k.digests[id] = struct{}{}
		tx.Append(k.list, store.Entry{Key: k.list.Last() + 1, Born: tx.Now(), Transient: transient, Body: tx.Write(id[:])})
	}
}

func readDigest(tx *store.Tx, entry store.Entry) (id records.Digest) {
	stored, _ := tx.Read(entry.Body) // an error fails the store
	copy(id[:], stored)
	return id
}

func (k *knownIDs) forgetOld(tx *store.Tx) {
	var through uint64
	for {
		oldest, ok := tx.Next(k.list, through)
		if !ok || len(k.digests) <= maxIDs && tx.Now()-oldest.Born < idWindow {
			break
		}
		delete(k.digests, readDigest(tx, oldest))
		through = oldest.Key
	}
	if through > 0 {
		tx.Trim(k.list, through)
	}
}

// markOwner is the user to whom a client's dedupe ids and producers belong, so that nobody can have
// another's messages dropped as resends. It is empty for guest and for the node's own clients.
func (c *Client) markOwner() string {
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
	case r.dedupe && len(r.MessageID) > 0:
		return r.messageDigest(""), true
	}
	return id, false
}

// identityIn is what tells a resend in one queue. The other queues did not ask, so they take every copy.
func (r *Plan) identityIn(queue *Queue) (id records.Digest, ok bool) {
	if !routing.ValueOf(queue.spec.Dedupe) || r.dedupe || r.DedupeID != "" || len(r.MessageID) == 0 {
		return id, false
	}
	return r.messageDigest(queue.spec.Name), true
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
func (s *Channel) screen(tx *store.Tx, r *Plan) (outcome Outcome, settled bool, err error) {
	if id, ok := r.identity(); ok {
		r.resent = r.vhost.ids.has(tx, id)
	}
	if r.Producer != "" && !r.resent {
		highest, known := r.vhost.producers.highest(tx, r.producerKey())
		switch {
		case !known && !r.vhost.producers.haveRoom(tx, 1):
			return Rejected, true, errTooManyProducers
		case known && r.Sequence <= highest:
			r.resent = true
		case s.refusals.overtaken(r.Producer, highest, r.Sequence):
			return Rejected, true, nil
		}
	}
	if settled = r.resent; !settled && len(r.MessageID) > 0 {
		r.Queues = slices.DeleteFunc(r.Queues, func(queue *Queue) bool {
			id, ok := r.identityIn(queue)
			had := ok && r.vhost.ids.has(tx, id)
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
		r.vhost.ids.add(tx, id, !r.lasting)
	}
	for _, queue := range r.Queues {
		if id, ok := r.identityIn(queue); ok {
			r.vhost.ids.add(tx, id, queue.durabilityOf(r) == message.Transient)
		}
	}
	if r.Producer != "" {
		r.vhost.producers.advance(tx, r.producerKey(), r.Sequence, r.lasting)
	}
}
