package dedupe

import (
	"encoding/hex"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// The bounds on what is remembered of producers.
const (
	ProducerWindow = 30 * 24 * time.Hour
	MaxProducers   = 100_000
	maxRefusals    = 100_000
)

const producerPrefix = "broker/producer/"

// SequenceQueuePrefix starts the name of the pseudo-queue from which a producer reads its highest sequence.
const SequenceQueuePrefix = "amq.producer."

// NewProducers keeps those of one vhost.
func NewProducers(vhost string) *Producers {
	return &Producers{prefix: producerPrefix + records.Name(vhost, "")}
}

// Len counts the producers that are known.
func (p *Producers) Len() int { return len(p.latest) }

// Key names a user's producer in a bounded length, and keeps it apart from those of other users.
func (p *Producers) Key(user, producer string) string {
	if user == "" {
		return p.prefix + producer
	}
	owner := records.DigestOf(user)
	return p.prefix + hex.EncodeToString(owner[:]) + "/" + producer
}

// ErrTooManyProducers refuses one more.
var ErrTooManyProducers = errs.Newf(errs.PreconditionFailed, "this vhost already tracks %d producers; reuse a producer id", MaxProducers)

// Producers is the highest sequence accepted from each, by store key. It is read
// from the store when first needed, which has only those of lasting messages.
type Producers struct {
	prefix  string
	latest  map[string]progress
	sweptAt time.Duration
}

type progress struct {
	sequence int64
	at       time.Duration
}

// Highest is -1 for a producer that is not known.
func (p *Producers) Highest(tx *store.Tx, key string) (sequence int64, known bool) {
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

// Advance notes an accepted sequence. It is stored only if its message lasts.
func (p *Producers) Advance(tx *store.Tx, key string, sequence int64, lasting bool) {
	p.latest[key] = progress{sequence, tx.Now()}
	if lasting {
		tx.Put(key, props.AppendTable(nil, props.Table{{Name: "sequence", Value: sequence}, {Name: "at", Value: int64(tx.Now())}}))
	}
}

// HaveRoom forgets idle producers if it must, and at most once a minute.
func (p *Producers) HaveRoom(tx *store.Tx, more int) bool {
	if len(p.latest)+more > MaxProducers && (p.sweptAt == 0 || tx.Now()-p.sweptAt > time.Minute) {
		p.sweptAt = tx.Now()
		for key, each := range p.latest {
			if tx.Now()-each.at > ProducerWindow {
				tx.Delete(key)
				delete(p.latest, key)
			}
		}
	}
	return len(p.latest)+more <= MaxProducers
}

// Refusals is the sequences that a channel was refused and has yet to send
// again. Accepting a later one would make their resends look like duplicates.
type Refusals struct {
	byProducer map[string][]int64 // rising
	count      int
}

// Overtaken reports whether a sequence would pass one that has yet to be sent again.
func (f *Refusals) Overtaken(producer string, highest, sequence int64) bool {
	owed := f.byProducer[producer]
	for len(owed) > 0 && owed[0] <= highest { // resent on another channel
		owed = owed[1:]
	}
	f.set(producer, owed)
	return len(owed) > 0 && sequence > owed[0]
}

// Note takes the answer that a sequence got.
func (f *Refusals) Note(producer string, sequence int64, refused bool) error {
	owed := f.byProducer[producer]
	switch at, found := slices.BinarySearch(owed, sequence); {
	case found == refused:
	case found && at == 0:
		f.set(producer, owed[1:])
	case found:
		f.set(producer, slices.Delete(owed, at, at+1))
	case f.count == maxRefusals:
		return errs.Newf(errs.PreconditionFailed, "%d refused messages have not been sent again; resume after the sequence that '%s%s' gives", maxRefusals, SequenceQueuePrefix, producer)
	default:
		f.set(producer, slices.Insert(owed, at, sequence))
	}
	return nil
}

func (f *Refusals) set(producer string, owed []int64) {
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
