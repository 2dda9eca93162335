package broker

import (
	"errors"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A dead letter is a new copy of its message, so it needs room on the disk, and memory until it is synced. A message that
// dies therefore first moves to a list of its queue's dead letters, which shares its body and costs a few bytes. Usually the
// same record writes the dead letter and empties that list again. Otherwise the list keeps the message, through restarts
// and after its queue is deleted, until the disk has caught up or has room.

const deadLetterPrefix = "dead-letters/"

// deathReasons numbers the reasons for an entry's Mark.
var deathReasons = []string{reasonExpired, reasonMaxLength, reasonRejected, reasonDeliveryLimit}

// deadLetterRule is a queue, and where it sent its dead letters when they died.
type deadLetterRule struct {
	vhost, queue, exchange, key string
	newKey                      bool
}

func (q *Queue) deadLetterRule() deadLetterRule {
	return deadLetterRule{q.vhost.name, q.spec.Name, *q.spec.DeadLetter, routing.ValueOf(q.spec.DeadLetterKey), q.spec.DeadLetterKey != nil}
}

func (r deadLetterRule) listName() string {
	name := message.AppendNames([]byte(deadLetterPrefix), r.vhost, r.queue, r.exchange)
	if r.newKey {
		name = message.AppendNames(name, r.key)
	}
	return string(name)
}

// deadLetterList is the messages that died under one rule and are yet to be written as dead letters, oldest first.
type deadLetterList struct {
	rule       deadLetterRule
	from       *Queue // stands for the queue as it was
	entries    *store.List
	starved    bool // its first does not fit on the disk
	queueWaits bool // its queue has more to discard
}

// deadLetterBacklog holds all the dead letters that wait, and writes them at the disk's pace.
type deadLetterBacklog struct {
	broker  *Broker
	lists   map[deadLetterRule]*deadLetterList
	ready   []*deadLetterList // they take turns
	starved []*deadLetterList

	writtenBytes int  // since it last waited for a sync
	paused       bool // for that sync
	suspended    bool // after a restart, until the exchanges and their bindings are all there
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
			d.list(tx, deadLetterRule{names[0], names[1], names[2], strings.Join(names[3:], ""), len(names) > 3})
		}
	}
	d.suspended = len(d.lists) > 0
}

func (d *deadLetterBacklog) list(tx *store.Tx, rule deadLetterRule) *deadLetterList {
	list := d.lists[rule]
	if list == nil {
		from := &Queue{vhost: d.broker.ensureVhost(rule.vhost), spec: routing.QueueSpec{Name: rule.queue, DeadLetter: new(rule.exchange)}}
		if rule.newKey {
			from.spec.DeadLetterKey = new(rule.key)
		}
		list = &deadLetterList{rule: rule, from: from, entries: tx.List(rule.listName())}
		d.lists[rule], d.ready = list, append(d.ready, list)
	}
	return list
}

// add takes a stored message that has died in a queue with a dead-letter exchange.
func (d *deadLetterBacklog) add(tx *store.Tx, q *Queue, entry store.Entry, reason string) {
	entries := d.list(tx, q.deadLetterRule()).entries
	entry.Key, entry.Mark = entries.Last()+1, uint64(slices.Index(deathReasons, reason))
	tx.Append(entries, entry)
}

func (d *deadLetterBacklog) listOf(q *Queue) *deadLetterList {
	if len(d.lists) == 0 || q.spec.DeadLetter == nil {
		return nil
	}
	return d.lists[q.deadLetterRule()]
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
	if list == nil || !list.starved || int64(list.entries.Len()) < min(max(d.broker.store.MaxWriteBytes()/diskBytesForEach, quota.StepMessages), 1<<20) {
		return false
	}
	list.queueWaits = true
	return true
}

// due reports whether write has something to do.
func (d *deadLetterBacklog) due() bool {
	return len(d.ready) > 0 && !d.paused && !d.suspended && !d.broker.stopped
}

// write routes the dead letters that fit, and after one step of them pauses until those are on disk.
func (d *deadLetterBacklog) write(tx *store.Tx) {
	for d.due() {
		list := d.ready[0]
		d.ready[0], d.ready = nil, d.ready[1:]
		for !d.paused && list.entries.Len() > 0 && !list.starved {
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
		if queue := list.queue(); queue != nil && list.queueWaits {
			list.queueWaits = false
			queue.touch()
		}
	}
}

func (l *deadLetterList) queue() *Queue { return l.from.vhost.queues[l.rule.queue] }

// writeFirst reports whether the disk had room for a list's oldest dead letter.
func (d *deadLetterBacklog) writeFirst(tx *store.Tx, list *deadLetterList) bool {
	entry, _ := tx.Next(list.entries, 0)
	size, reason := entry.Body.Size()+deathBytes, deathReasons[entry.Mark]
	if !d.broker.MayMove(tx, size) {
		return false
	}
	var message message.Message
	stored, err := tx.Read(entry.Body)
	switch {
	case errors.Is(err, store.ErrDamaged):
		list.countDamaged(tx, reason)
	case err != nil: // the store has failed, and keeps the list as it was
	case message.Decode(stored) != nil:
		d.broker.logger.Error("cannot read a message that is to be dead-lettered", "queue", list.rule.queue)
	case !d.broker.placeDeadLetter(tx, deadLetter{from: list.from, message: message, reason: reason}):
		return false
	default:
		size *= max(d.broker.plan.Copies, 1)
	}
	tx.Remove(list.entries, entry.Key)
	if d.writtenBytes += size; d.writtenBytes >= quota.StepBytes {
		d.paused = true
		tx.AfterSync(func(*store.Tx) { d.paused, d.writtenBytes = false, 0 })
	}
	return true
}

// countDamaged counts a message as lost to the disk, in place of what it died of.
func (l *deadLetterList) countDamaged(tx *store.Tx, reason string) {
	queue := l.queue()
	if queue == nil {
		records.CountDamaged(tx, records.InQueue, 1)
		return
	}
	count := queue.counts.of(reason)
	*count = max(*count-1, 0)
	queue.countDamaged(tx, 1)
}

// bytesIn is the size of a vhost's dead letters that wait.
func (d *deadLetterBacklog) bytesIn(vhost string) (bytes int64) {
	for rule, list := range d.lists {
		if rule.vhost == vhost {
			bytes += list.entries.Bytes()
		}
	}
	return bytes
}

// StarvedDeadLetters counts the dead letters that wait for room on the disk.
func (b *Broker) StarvedDeadLetters(*store.Tx) (count int64) {
	for _, list := range b.deadLetters.starved {
		count += int64(list.entries.Len())
	}
	return count
}
