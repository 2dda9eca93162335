package queue

import (
	"log/slog"

	"github.com/ferrymq/ferry/node/internal/alarm"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Engine is what all the queues of a node share: the list of those with work to do, and the dead letters that wait.
type Engine struct {
	store  *store.Store
	logger *slog.Logger
	disk   *quota.Node
	alarms *alarm.Clock
	hooks  Hooks

	touched     []*Queue // changed in this transaction
	deadLetters deadLetterBacklog
	released    quota.Budget // the delayed messages that this transaction has moved
	stamps      message.StampCache
	stopped     bool
}

// Hooks are what the Engine asks of the vhosts. They run inside a transaction.
type Hooks struct {
	// Find returns a queue, or nil.
	Find func(vhost, name string) *Queue
	// PublishDeadLetter says how many copies it has written, or reports false if the disk has no room for them.
	PublishDeadLetter func(tx *store.Tx, dead DeadLetter) (copies int, ok bool)
}

// NewEngine makes an engine with no queues.
func NewEngine(log *store.Store, logger *slog.Logger, disk *quota.Node, alarms *alarm.Clock, hooks Hooks) *Engine {
	e := &Engine{store: log, logger: logger, disk: disk, alarms: alarms, hooks: hooks}
	e.deadLetters = deadLetterBacklog{engine: e, lists: map[DeadLetterRule]*deadLetterList{}}
	return e
}

// NewQueue makes a queue. If it was in the store already, Load gives it its messages.
func (e *Engine) NewQueue(tx *store.Tx, vhost string, spec routing.QueueSpec, owner Owner) *Queue {
	q := &Queue{Spec: spec, engine: e, owner: owner, vhost: vhost, usedAt: tx.Now()}
	q.Limit.queue, q.Browser.queue, q.consumers.queue, q.gate.queue, q.returns.queue = q, q, q, q, q
	q.level(tx, 0)
	return q
}

// Flush advances the queues that have been touched, and writes dead letters. It must end every transaction.
func (e *Engine) Flush(tx *store.Tx) {
	type pending struct {
		queue      *Queue
		through    uint64
		addedBytes int64
	}
	var unsynced []pending
	for len(e.touched) > 0 || e.deadLetters.due() {
		e.deadLetters.write(tx)
		for i := 0; i < len(e.touched); i++ {
			q := e.touched[i]
			if q.touched = false; q.deleted {
				continue
			}
			if k := &q.keys; k.awaited < k.last && k.visible < k.last {
				k.awaited, unsynced = k.last, append(unsynced, pending{q, k.last, k.addedBytes})
			}
			q.Advance(tx, tx.Now())
		}
		clear(e.touched)
		e.touched = e.touched[:0]
	}
	if e.released, e.deadLetters.written = (quota.Budget{}), 0; len(unsynced) == 0 {
		return
	}
	// The messages are judged by the time they arrived, so that the wait for the disk expires nothing.
	arrived, all := tx.Now(), unsynced
	tx.AfterSync(func(tx *store.Tx) {
		for _, p := range all {
			if !p.queue.deleted {
				p.queue.keys.reveal(p.through, p.addedBytes)
				p.queue.Advance(tx, arrived)
			}
		}
	})
}

// Resume lets the dead letters that Load found go on, once the exchanges and their bindings are all there.
func (e *Engine) Resume() { e.deadLetters.suspended = false }

// DiskHasRoom gives the dead letters that did not fit another turn.
func (e *Engine) DiskHasRoom() { e.deadLetters.retry() }

// Stop ends the writing of dead letters and the counting of returns. Each queue has a Stop of its own.
func (e *Engine) Stop() { e.stopped = true }

// DeadLetterBytes is the size of a vhost's dead letters that wait.
func (e *Engine) DeadLetterBytes(vhost string) (bytes int64) {
	for rule, list := range e.deadLetters.lists {
		if rule.Vhost == vhost {
			bytes += list.entries.Bytes()
		}
	}
	return bytes
}

// DeadLetterVhosts names the vhosts that have any, some perhaps twice.
func (e *Engine) DeadLetterVhosts() (names []string) {
	for rule := range e.deadLetters.lists {
		names = append(names, rule.Vhost)
	}
	return names
}

// StarvedDeadLetters counts the dead letters that wait for room on the disk.
func (e *Engine) StarvedDeadLetters() (count int64) {
	for _, list := range e.deadLetters.starved {
		count += int64(list.entries.Len())
	}
	return count
}
