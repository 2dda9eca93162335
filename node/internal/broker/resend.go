package broker

import (
	"crypto/sha256"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A message's id, or its producer's sequence, is stored in the same record as
// the message. So after any crash a resend is dropped exactly if the first copy survived.
const (
	idWindow = 24 * time.Hour
	maxIDs   = 500_000

	producerWindow   = 30 * 24 * time.Hour
	maxProducers     = 100_000
	maxProducerBytes = 200

	idList              = "resends"
	producerPrefix      = "broker/producer/"
	producerQueuePrefix = "amq.producer."
)

type digest [16]byte

// resends remembers what has been accepted. It is read from the store when first needed.
type resends struct {
	list      *store.List // of digests, oldest first
	ids       map[digest]struct{}
	producers int
	sweptAt   time.Duration
}

func (m *resends) open(tx *store.Tx) {
	if m.list != nil {
		return
	}
	m.list, m.ids, m.producers = tx.List(idList), map[digest]struct{}{}, len(tx.Keys(producerPrefix))
	for entry, ok := tx.Next(m.list, 0); ok; entry, ok = tx.Next(m.list, entry.Key) {
		m.ids[readDigest(tx, entry)] = struct{}{}
	}
}

func readDigest(tx *store.Tx, entry store.Entry) (id digest) {
	stored, _ := tx.Read(entry.Body) // an error fails the store
	copy(id[:], stored)
	return id
}

func (m *resends) forgetOldIDs(tx *store.Tx) {
	for {
		oldest, ok := tx.Next(m.list, 0)
		if !ok || m.list.Len() <= maxIDs && tx.Now()-oldest.Born < idWindow {
			return
		}
		delete(m.ids, readDigest(tx, oldest))
		tx.Remove(m.list, oldest.Key)
	}
}

// roomForProducer forgets idle producers if it must, and at most once a minute.
func (m *resends) roomForProducer(tx *store.Tx) bool {
	if m.producers >= maxProducers && (m.sweptAt == 0 || tx.Now()-m.sweptAt > time.Minute) {
		m.sweptAt = tx.Now()
		for _, key := range tx.Keys(producerPrefix) {
			if state, _ := readTable(tx, key); tx.Now()-time.Duration(number(state, "at")) > producerWindow {
				tx.Delete(key)
				m.producers--
			}
		}
	}
	return m.producers < maxProducers
}

// identity is what tells a resend of the message, if anything does. An id that
// an exchange or a queue asks for counts only for the same exchange and key, so
// that a consumer can pass a message on, or retry it elsewhere.
func (r *Routing) identity() (id digest, ok bool) {
	var sum [sha256.Size]byte
	switch {
	case r.dedupeID != "":
		sum = sha256.Sum256(AppendNames(nil, r.vhost.name, r.dedupeID))
	case r.dedupe && len(r.messageID) > 0:
		sum = sha256.Sum256(AppendNames(nil, r.vhost.name, string(r.messageID), r.Message.Exchange, r.Message.Key))
	default:
		return id, false
	}
	return digest(sum[:len(id)]), true
}

func (s *Session) highestSequence(tx *store.Tx, producer string) (sequence int64, known bool) {
	state, _ := readTable(tx, producerPrefix+storeName(s.client.vhost.name, producer))
	return number(state, "sequence"), state != nil
}

// screen settles a message that must not be stored: a resend, or one that would overtake a refused one.
func (s *Session) screen(tx *store.Tx, r *Routing) (outcome Outcome, settled bool, err error) {
	if !r.dedupe && r.dedupeID == "" && r.producer == "" {
		return outcome, false, nil
	}
	memory := &s.client.broker.resends
	memory.open(tx)
	if id, ok := r.identity(); ok {
		memory.forgetOldIDs(tx)
		_, settled = memory.ids[id]
	}
	if r.producer != "" {
		highest, known := s.highestSequence(tx, r.producer)
		if !known && !memory.roomForProducer(tx) {
			return Rejected, true, errorf(PreconditionFailed, "this site already tracks %d producers; reuse a producer id", maxProducers)
		}
		settled = settled || known && r.sequence <= highest
		// Accepting a later message would make the resend of the refused one look like a duplicate.
		if refused, ok := s.refusedFrom[r.producer]; ok && r.sequence > refused && (!known || refused > highest) {
			return Rejected, true, nil
		}
	}
	r.mustSync = settled // the first copy may not be on disk yet
	return Placed, settled, nil
}

// remember records the identity of a message that screen let through.
func (s *Session) remember(tx *store.Tx, r *Routing, outcome Outcome) {
	memory := &s.client.broker.resends
	if id, ok := r.identity(); ok && outcome == Placed {
		memory.ids[id] = struct{}{}
		tx.Append(memory.list, store.Entry{Key: memory.list.Last() + 1, Born: tx.Now(), Body: tx.Write(id[:])})
	}
	switch {
	case r.producer == "" || outcome == MustWait:
	case outcome == Rejected:
		if s.refusedFrom == nil {
			s.refusedFrom = map[string]int64{}
		}
		if _, tracked := s.refusedFrom[r.producer]; tracked || len(s.refusedFrom) < maxProducers {
			s.refusedFrom[r.producer] = r.sequence
		}
	default:
		if _, known := s.highestSequence(tx, r.producer); !known {
			memory.producers++
		}
		tx.Put(producerPrefix+storeName(r.vhost.name, r.producer),
			props.AppendTable(nil, props.Table{{Name: "sequence", Value: r.sequence}, {Name: "at", Value: int64(tx.Now())}}))
	}
}

// getSequence answers a Get with a producer's highest sequence that is on disk, as a message that is in no queue.
func (s *Session) getSequence(producer string, autoAck bool) (known bool, err error) {
	var sequence int64
	b := s.client.broker
	err = b.await(func(tx *store.Tx) (bool, error) {
		sequence, known = s.highestSequence(tx, producer)
		return known, nil
	})
	if err != nil || !known {
		return false, err
	}
	b.store.Update(func(*store.Tx) {
		properties := props.Properties{ContentType: "text/plain"}
		message := Message{Key: producerQueuePrefix + producer, Properties: properties.Append(nil), Body: strconv.AppendInt(nil, sequence, 10)}
		nowhere := &Queue{vhost: s.client.vhost, deleted: true}
		nowhere.hand(s, nil, unacked{queue: nowhere}, autoAck, message, nil)
	})
	return true, nil
}
