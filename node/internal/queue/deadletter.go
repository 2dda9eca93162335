package queue

import (
	"errors"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Why a message died, in RabbitMQ's words.
const (
	reasonExpired       = "expired"
	reasonMaxLength     = "maxlen"
	ReasonRejected      = "rejected"
	reasonDeliveryLimit = "delivery_limit"
)

// DeadLetter is a message that has died in a queue, as it was there.
type DeadLetter struct {
	From    DeadLetterRule
	Message message.Message
	Reason  string
}

// Readdress gives a message the exchange of the rule, and its key if it has one.
func (r DeadLetterRule) Readdress(m *message.Message) {
	if m.Exchange = r.Exchange; r.NewKey {
		m.Key = r.Key
	}
}

// deathBytes is about what the x-death headers add to a message.
const deathBytes = 256

// kill removes and counts a message. If the queue has a dead-letter exchange, the same record hands it to the backlog for that.
func (q *Queue) kill(tx *store.Tx, dead item, reason string) {
	if q.Spec.DeadLetter != nil {
		q.engine.deadLetters.add(tx, q, dead.Entry, reason)
	}
	q.remove(tx, dead.level, dead.Key)
	*q.stats.counts.of(reason)++
	q.stats.unsaved = true
}

// of is the count of the messages that died for a reason.
func (c *Counts) of(reason string) *int64 {
	switch reason {
	case reasonExpired:
		return &c.Expired
	case reasonMaxLength:
		return &c.Overflowed
	}
	return &c.Discarded
}

// A dead letter is a new copy of its message, so it needs room on the disk, and memory until it is synced. A message that
// dies therefore first moves to a list of its queue's dead letters, which shares its body and costs a few bytes. Usually the
// same record writes the dead letter and empties that list again. Otherwise the list keeps the message, through restarts
// and after its queue is deleted, until the disk has caught up or has room.

const deadLetterPrefix = "dead-letters/"

// deathReasons numbers the reasons for an entry's Mark.
var deathReasons = []string{reasonExpired, reasonMaxLength, ReasonRejected, reasonDeliveryLimit}

// DeadLetterRule is a queue, and where it sent its dead letters when they died.
type DeadLetterRule struct {
	Vhost, Queue, Exchange, Key string
	NewKey                      bool
}

// DeadLetterRule is the present rule of a queue that has a dead-letter exchange.
func (q *Queue) DeadLetterRule() DeadLetterRule {
	return DeadLetterRule{q.vhost, q.Spec.Name, *q.Spec.DeadLetter, routing.ValueOf(q.Spec.DeadLetterKey), q.Spec.DeadLetterKey != nil}
}

func (r DeadLetterRule) listName() string {
	name := message.AppendNames([]byte(deadLetterPrefix), r.Vhost, r.Queue, r.Exchange)
	if r.NewKey {
		name = message.AppendNames(name, r.Key)
	}
	return string(name)
}

// deadLetterList is the messages that died under one rule and are yet to be written as dead letters, oldest first.
type deadLetterList struct {
	rule       DeadLetterRule
	entries    *store.List
	starved    bool // its first does not fit on the disk
	queueWaits bool // its queue has more to discard
}

// deadLetterBacklog holds all the dead letters that wait, and writes them at the disk's pace.
type deadLetterBacklog struct {
	engine  *Engine
	lists   map[DeadLetterRule]*deadLetterList
	ready   []*deadLetterList // they take turns
	starved []*deadLetterList

	written      int         // in this transaction
	nextStep     alarm.Alarm // set while it lets others have the lock
	writtenBytes int         // since it last waited for a sync
	paused       bool        // for that sync
	suspended    bool        // after a restart, until the exchanges and their bindings are all there
}

// retry gives the starved lists another turn.
func (d *deadLetterBacklog) retry() {
	for _, list := range d.starved {
		list.starved = false
	}
	d.ready, d.starved = append(d.ready, d.starved...), nil
}

// load finds the lists that the last run left, and suspends the backlog if anything is in it.
func (d *deadLetterBacklog) load(tx *store.Tx) {
	for _, name := range tx.Lists(deadLetterPrefix) {
		if names := message.Names([]byte(strings.TrimPrefix(name, deadLetterPrefix))); len(names) >= 3 {
			d.list(tx, DeadLetterRule{names[0], names[1], names[2], strings.Join(names[3:], ""), len(names) > 3})
		}
	}
	d.suspended = len(d.lists) > 0
}

func (d *deadLetterBacklog) list(tx *store.Tx, rule DeadLetterRule) *deadLetterList {
	list := d.lists[rule]
	if list == nil {
		list = &deadLetterList{rule: rule, entries: tx.List(rule.listName())}
		d.lists[rule], d.ready = list, append(d.ready, list)
	}
	return list
}

// add takes a stored message that has died in a queue with a dead-letter exchange.
func (d *deadLetterBacklog) add(tx *store.Tx, q *Queue, entry store.Entry, reason string) {
	entries := d.list(tx, q.DeadLetterRule()).entries
	entry.Key, entry.Mark = entries.Last()+1, uint64(slices.Index(deathReasons, reason))
	tx.Append(entries, entry)
}

func (d *deadLetterBacklog) listOf(q *Queue) *deadLetterList {
	if len(d.lists) == 0 || q.Spec.DeadLetter == nil {
		return nil
	}
	return d.lists[q.DeadLetterRule()]
}

// behind reports whether a step of the queue's dead letters waits. If so, the queue advances again once they have gone.
func (d *deadLetterBacklog) behind(q *Queue) bool {
	list := d.listOf(q)
	if list == nil || list.entries.Len() < quota.StepMessages && list.entries.Bytes() < quota.StepBytes {
		return false
	}
	list.queueWaits = true
	return true
}

// overflowing reports whether so many of the queue's dead letters wait for room that
// listing more could use up the disk's reserve. If so, it advances again once they move.
func (d *deadLetterBacklog) overflowing(q *Queue) bool {
	const diskBytesForEach = 16 << 10
	list := d.listOf(q)
	if list == nil || !list.starved || int64(list.entries.Len()) < min(max(d.engine.store.MaxWriteBytes()/diskBytesForEach, quota.StepMessages), 1<<20) {
		return false
	}
	list.queueWaits = true
	return true
}

// due reports whether write has something to do.
func (d *deadLetterBacklog) due() bool {
	return len(d.ready) > 0 && !d.paused && !d.nextStep.IsSet() && !d.suspended && !d.engine.stopped
}

// write routes the dead letters that fit, a step to each transaction, and pauses while many of them are not on disk.
func (d *deadLetterBacklog) write(tx *store.Tx) {
	for d.due() {
		list := d.ready[0]
		d.ready[0], d.ready = nil, d.ready[1:]
		for !d.paused && !d.nextStep.IsSet() && list.entries.Len() > 0 && !list.starved {
			list.starved = !d.writeFirst(tx, list)
		}
		switch {
		case list.starved:
			d.starved = append(d.starved, list)
			continue
		case list.entries.Len() > 0:
			d.ready = append(d.ready, list)
		default:
			tx.Drop(list.entries)
			delete(d.lists, list.rule)
		}
		if q := d.engine.hooks.Find(list.rule.Vhost, list.rule.Queue); q != nil && list.queueWaits {
			list.queueWaits = false
			q.Touch()
		}
	}
}

// writeFirst reports whether the disk had room for a list's oldest dead letter.
func (d *deadLetterBacklog) writeFirst(tx *store.Tx, list *deadLetterList) bool {
	entry, _ := tx.Next(list.entries, 0)
	size, reason := entry.Body.Size()+deathBytes, deathReasons[entry.Mark]
	if !d.engine.disk.MayMove(tx, size) {
		return false
	}
	var msg message.Message
	stored, err := tx.Read(entry.Body)
	switch {
	case errors.Is(err, store.ErrDamaged):
		d.countDamaged(tx, list.rule, reason)
	case err != nil: // the store has failed, and keeps the list as it was
	case msg.Decode(stored) != nil:
		d.engine.logger.Error("cannot read a message that is to be dead-lettered", "queue", list.rule.Queue)
	default:
		copies, ok := d.engine.hooks.PublishDeadLetter(tx, DeadLetter{list.rule, msg, reason})
		if !ok {
			return false
		}
		size *= max(copies, 1)
	}
	tx.Remove(list.entries, entry.Key)
	if d.written++; d.written >= quota.StepMessages || tx.Busy() {
		d.engine.alarms.Set(&d.nextStep, 0, func(*store.Tx) {}) // the end of that transaction goes on with them
	}
	if d.writtenBytes += size; d.writtenBytes >= quota.StepBytes {
		d.paused = true
		tx.AfterSync(func(*store.Tx) { d.paused, d.writtenBytes = false, 0 })
	}
	return true
}

// countDamaged counts a message as lost to the disk, in place of what it died of.
func (d *deadLetterBacklog) countDamaged(tx *store.Tx, rule DeadLetterRule, reason string) {
	q := d.engine.hooks.Find(rule.Vhost, rule.Queue)
	if q == nil {
		records.CountDamaged(tx, records.InQueue, 1)
		return
	}
	count := q.stats.counts.of(reason)
	*count = max(*count-1, 0)
	q.countDamaged(tx, 1)
}
