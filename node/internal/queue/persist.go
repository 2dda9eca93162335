package queue

import (
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// Each of these is followed by the queue's StoreName.
const (
	statePrefix   = "broker/state/"
	listPrefix    = "queue/"
	levelPrefix   = "priority/" // with the priority as one byte in between
	delayedPrefix = "delayed/"
)

// Load gives the durable queues, by their StoreName, what the store has of them, and returns the sum of their old counts.
// If the store has lost a queue's definition, revive may make a queue for its messages.
func (e *Engine) Load(tx *store.Tx, queues map[string]*Queue, revive func(storeName string) *Queue) (loaded Counts, err error) {
	attachLists(tx, queues, revive)
	for _, q := range queues {
		if err := q.loadState(tx, &loaded); err != nil {
			return loaded, err
		}
	}
	loadReturns(tx, queues)
	e.deadLetters.load(tx)
	return loaded, nil
}

// StoreName is the part of the queue's keys in the store that tells it from others.
func (q *Queue) StoreName() string { return records.Name(q.vhost, q.Spec.Name) }

func (q *Queue) listName(priority int) string {
	if priority == 0 {
		return listPrefix + q.StoreName()
	}
	return levelPrefix + string([]byte{byte(priority)}) + q.StoreName()
}

func (q *Queue) saveState(tx *store.Tx) {
	q.stats.unsaved = false
	if q.Durable() && !q.deleted {
		tx.Put(statePrefix+q.StoreName(), props.AppendTable(nil, props.Table{
			{Name: "serving", Value: q.gate.state != servingOff}, {Name: "seen", Value: int64(max(q.keys.seen, q.keys.handed))},
			{Name: "expired", Value: q.stats.counts.Expired}, {Name: "overflowed", Value: q.stats.counts.Overflowed},
			{Name: "discarded", Value: q.stats.counts.Discarded}, {Name: "refused", Value: q.stats.counts.Refused}, {Name: "damaged", Value: q.stats.counts.Damaged},
		}))
	}
}

// attachLists gives each durable queue its lists, and drops those of queues that did not last.
func attachLists(tx *store.Tx, queues map[string]*Queue, revive func(storeName string) *Queue) {
	for _, prefix := range []string{listPrefix, levelPrefix, delayedPrefix} {
		for _, name := range tx.Lists(prefix) {
			owner, priority := strings.TrimPrefix(name, prefix), 0
			if prefix == levelPrefix {
				owner, priority = owner[1:], int(owner[0])
			}
			if queues[owner] == nil && tx.Incomplete() && tx.List(name).Len() > 0 {
				if queue := revive(owner); queue != nil {
					queues[owner] = queue
				}
			}
			switch queue := queues[owner]; {
			case queue == nil:
				tx.Drop(tx.List(name))
			case prefix == delayedPrefix:
				queue.delays.open(tx, queue)
			default:
				queue.keys.last = max(queue.keys.last, queue.level(tx, priority).list.Last())
			}
		}
	}
}

func (q *Queue) loadState(tx *store.Tx, loaded *Counts) error {
	state, err := records.ReadTable(tx, statePrefix+q.StoreName())
	if err != nil {
		return err
	}
	q.keys.seen = uint64(state.Number("seen"))
	q.keys.last = max(q.keys.seen, q.keys.last)
	q.keys.visible = q.keys.last
	q.stats.counts = Counts{state.Number("expired"), state.Number("overflowed"), state.Number("discarded"), state.Number("refused"), state.Number("damaged")}
	loaded.Add(q.stats.counts, 1)
	if state.Flag("serving") || tx.Incomplete() { // removals may have been lost
		q.keys.seen = q.keys.last
		q.saveState(tx)
	}
	q.Limit.unmeasured = true
	q.mayExpire = true // only reading every entry would tell
	q.dropDamaged(tx)
	q.Limit.measure(tx)
	return nil
}
