package broker

import (
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

const (
	producerWindow = 30 * 24 * time.Hour
	maxProducers   = 100_000
	maxRefusals    = 100_000

	producerPrefix      = "broker/producer/"
	producerQueuePrefix = "amq.producer."
)

var errTooManyProducers = errs.Newf(errs.PreconditionFailed, "this vhost already tracks %d producers; reuse a producer id", maxProducers)

// producers is the highest sequence accepted from each, by store key. It is read
// from the store when first needed, which has only those of lasting messages.
type producers struct {
	prefix  string
	latest  map[string]progress
	sweptAt time.Duration
}

type progress struct {
	sequence int64
	at       time.Duration
}

func producerKey(vhost, producer string) string {
	return producerPrefix + records.Name(vhost, producer)
}

func (r *Plan) producerKey() string {
	return producerKey(r.vhost.name, producerOf(r.sender, r.Producer))
}

// producerOf keeps users' producers apart, in a name of bounded length.
func producerOf(sender, producer string) string {
	if sender == "" {
		return producer
	}
	owner := records.DigestOf(sender)
	return hex.EncodeToString(owner[:]) + "/" + producer
}

// highest is -1 for a producer that is not known.
func (p *producers) highest(tx *store.Tx, key string) (sequence int64, known bool) {
	if p.latest == nil {
		p.latest = map[string]progress{}
		for _, stored := range tx.Keys(p.prefix) {
			if state, err := records.ReadTable(tx, stored); err == nil {
				p.latest[stored] = progress{state.Number("sequence"), time.Duration(state.Number("at"))}
			}
		}
	}
	if found, ok := p.latest[key]; ok {
		return found.sequence, true
	}
	return -1, false
}

func (p *producers) advance(tx *store.Tx, key string, sequence int64, lasting bool) {
	p.latest[key] = progress{sequence, tx.Now()}
	if lasting {
		tx.Put(key, props.AppendTable(nil, props.Table{{Name: "sequence", Value: sequence}, {Name: "at", Value: int64(tx.Now())}}))
	}
}

// haveRoom forgets idle producers if it must, and at most once a minute.
func (p *producers) haveRoom(tx *store.Tx, more int) bool {
	if len(p.latest)+more > maxProducers && (p.sweptAt == 0 || tx.Now()-p.sweptAt > time.Minute) {
		p.sweptAt = tx.Now()
		for key, each := range p.latest {
			if tx.Now()-each.at > producerWindow {
				tx.Delete(key)
				delete(p.latest, key)
			}
		}
	}
	return len(p.latest)+more <= maxProducers
}

// refusals is the sequences that a session was refused and has yet to send
// again. Accepting a later one would make their resends look like duplicates.
type refusals struct {
	byProducer map[string][]int64 // rising
	count      int
}

func (f *refusals) overtaken(producer string, highest, sequence int64) bool {
	owed := f.byProducer[producer]
	for len(owed) > 0 && owed[0] <= highest { // resent on another session
		owed = owed[1:]
	}
	f.set(producer, owed)
	return len(owed) > 0 && sequence > owed[0]
}

// note takes the answer that a sequence got.
func (f *refusals) note(producer string, sequence int64, refused bool) error {
	owed := f.byProducer[producer]
	switch at, found := slices.BinarySearch(owed, sequence); {
	case found == refused:
	case found && at == 0:
		f.set(producer, owed[1:])
	case found:
		f.set(producer, slices.Delete(owed, at, at+1))
	case f.count == maxRefusals:
		return errs.Newf(errs.PreconditionFailed, "%d refused messages have not been sent again; resume after the sequence that '%s%s' gives", maxRefusals, producerQueuePrefix, producer)
	default:
		f.set(producer, slices.Insert(owed, at, sequence))
	}
	return nil
}

func (f *refusals) set(producer string, owed []int64) {
	f.count += len(owed) - len(f.byProducer[producer])
	if len(owed) == 0 {
		delete(f.byProducer, producer)
		return
	}
	if f.byProducer == nil {
		f.byProducer = map[string][]int64{}
	}
	f.byProducer[producer] = owed
}

// getSequence answers a Get with a producer's highest sequence, once that is on disk, as a message that is in no queue.
func (s *Channel) getSequence(producer string, autoAck bool) (known bool, err error) {
	var sequence int64
	b := s.client.broker
	err = b.await(func(tx *store.Tx) (bool, error) {
		sequence, known = s.client.vhost.producers.highest(tx, producerKey(s.client.vhost.name, producerOf(s.client.markOwner(), producer)))
		return known, nil
	})
	if err != nil || !known {
		return false, err
	}
	s.answerGet(producerQueuePrefix+producer, "text/plain", strconv.AppendInt(nil, sequence, 10), autoAck)
	return true, nil
}
