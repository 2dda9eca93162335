package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Browsed is a message that stays in its queue.
type Browsed struct {
	ID      string
	Held    bool // by a consumer that has not settled it
	Message message.Message
	Headers []byte // as in a Delivery

	Queue    string // by its own name, whichever it was asked for by
	Position uint64 // later arrivals have higher ones
	Stored   []byte // its properties, with the headers that no client sees
}

// idOf names a queued message. Its key alone would not do, because a restart or a new queue uses keys again.
func idOf(entry store.Entry) string {
	return fmt.Sprintf("%d-%x-%x", entry.Key, uint64(entry.Born.Milliseconds()), entry.Body.Size())
}

func keyOf(id string) (uint64, bool) {
	digits, _, _ := strings.Cut(id, "-")
	key, err := strconv.ParseUint(digits, 10, 64)
	return key, err == nil && key > 0
}

func noMessage(queue, id string) error {
	return errs.Newf(errs.NotFound, "no message with id '%.40s' in queue '%s'", id, queue)
}

// Has reports whether the message at a position is still in a queue that has no priorities.
func (q *Queue) Has(tx *store.Tx, position uint64) bool {
	if q.deleted {
		return false
	}
	next, _ := tx.Next(q.levels[0].list, position-1)
	return next.Key == position
}

// SkipTo keeps a queue that has just been loaded from using the positions up to one again.
func (q *Queue) SkipTo(position uint64) {
	if q.keys.last < position {
		q.keys.last, q.keys.visible = position, position
	}
}

// Browser shows a queue's messages out of turn: to operators, and to consumers that browse.
// Such a consumer is shown each ready message once, in their order of arrival, and takes none.
// It is not among the queue's consumers, so it has no turn, and keeps no queue from being deleted.
type Browser struct {
	queue     *Queue
	consumers line
}

// LastPosition is the Position of the latest arrival that can be browsed.
func (br *Browser) LastPosition() uint64 { return br.queue.keys.visible }

func (br *Browser) appendNext(tx *store.Tx, heads []item, b *level, after uint64) []item {
	if entry, ok := tx.Next(b.list, after); ok && entry.Key <= br.queue.keys.visible {
		return append(heads, item{Entry: entry, level: b})
	}
	return heads
}

// show leaves out a message that has expired, and only waits to reach the head.
func (br *Browser) show(tx *store.Tx, found item) (Browsed, bool) {
	q := br.queue
	stream := q.Spec.Is(routing.Stream)
	held := !stream && found.level.holds(found.Key)
	if !stream && !held && expired(found.Entry, tx.Now()) {
		return Browsed{}, false
	}
	msg, ok := q.read(tx, found.Entry)
	stored := msg.Properties
	msg.DropInstructions()
	headers := q.engine.stamps.Headers(msg.Path)
	if stream {
		headers = props.AppendFields(slices.Clip(headers), props.Table{{Name: "x-stream-offset", Value: int64(found.Key - 1)}})
	} else if found.level.requeued.has(found.Key) || found.Key <= q.keys.seen {
		msg.Seen = true
	}
	return Browsed{ID: idOf(found.Entry), Held: held, Message: msg, Headers: headers, Queue: q.Spec.Name, Position: found.Key, Stored: stored}, ok
}

// Browse shows the messages in their order of arrival, from the one after an id or else from the first. It goes
// through one step of them, at most limit, and gives the id to go on from, which is empty at the end.
func (br *Browser) Browse(tx *store.Tx, after string, limit int) (found []Browsed, next string, err error) {
	key, ok := keyOf(after)
	if !ok && after != "" {
		return nil, "", errs.Newf(errs.PreconditionFailed, "'%.40s' is not the id of a message", after)
	}
	var heads []item
	for _, b := range br.queue.levels {
		heads = br.appendNext(tx, heads, b, key)
	}
	for budget := (quota.Budget{}); len(heads) > 0 && budget.Within(min(limit, quota.StepMessages)); {
		first := slices.MinFunc(heads, func(a, b item) int { return cmp.Compare(a.Key, b.Key) })
		heads = slices.DeleteFunc(heads, func(head item) bool { return head.level == first.level })
		heads = br.appendNext(tx, heads, first.level, first.Key)
		if shown, ok := br.show(tx, first); ok {
			found = append(found, shown)
		}
		budget.Spend(first.Entry, quota.StepMessages)
		next = idOf(first.Entry)
	}
	if len(heads) == 0 {
		next = ""
	}
	return found, next, nil
}

func (br *Browser) find(tx *store.Tx, id string) (item, bool) {
	if key, ok := keyOf(id); ok {
		for _, b := range br.queue.levels {
			if next := br.appendNext(tx, nil, b, key-1); next != nil && idOf(next[0].Entry) == id {
				return next[0], true
			}
		}
	}
	return item{}, false
}

// Peek shows the message with an id that Browse gave.
func (br *Browser) Peek(tx *store.Tx, id string) (Browsed, error) {
	if found, ok := br.find(tx, id); ok {
		if shown, ok := br.show(tx, found); ok {
			return shown, nil
		}
	}
	return Browsed{}, noMessage(br.queue.Spec.Name, id)
}

// Take removes a message that nobody holds, out of turn, unless move fails to put it elsewhere. With a nil move it is discarded.
func (br *Browser) Take(tx *store.Tx, id string, move func(m message.Message, storedBytes int) error) error {
	q := br.queue
	found, ok := br.find(tx, id)
	switch {
	case !ok:
		return noMessage(q.Spec.Name, id)
	case q.Spec.Is(routing.Stream):
		return errs.Newf(errs.Unsupported, "queue '%s' is a stream, which keeps every message until its retention ends", q.Spec.Name)
	case found.level.holds(found.Key):
		return errs.Newf(errs.Locked, "a consumer holds message '%s' of queue '%s'", id, q.Spec.Name)
	case move == nil:
		q.count(&q.stats.counts.Discarded)
	default:
		msg, ok := q.read(tx, found.Entry)
		if !ok || expired(found.Entry, tx.Now()) {
			return noMessage(q.Spec.Name, id)
		}
		if err := move(msg, found.Body.Size()); err != nil {
			return err
		}
	}
	found.level.requeued.remove(found.Key)
	q.Limit.readyBytes -= int64(bodyBytes(found.Entry))
	q.remove(tx, found.level, found.Key)
	q.Touch()
	return nil
}

func (br *Browser) serve(tx *store.Tx, now time.Duration) {
	q := br.queue
	var budget quota.Budget
	var heads []item
	for browser := range br.consumers.each {
		for browser.freeSlots() > 0 {
			heads = heads[:0]
			for _, b := range q.levels {
				heads = br.appendNext(tx, heads, b, browser.readKey)
			}
			if len(heads) == 0 {
				break
			}
			next := slices.MinFunc(heads, func(a, b item) int { return cmp.Compare(a.Key, b.Key) })
			if q.mustLoad(tx, next.Entry) {
				break
			}
			browser.readKey = next.Key
			if shown, ok := br.show(tx, next); ok && !shown.Held && browser.selects(&message.Parsed{Message: shown.Message}) {
				browser.Receiver.Deliver(tx, Delivery{Message: shown.Message, Headers: shown.Headers, Born: next.Born, Failures: q.returns.failures(next.Key, shown.Message.Seen)})
			} else if !budget.Spend(next.Entry, quota.StepScans) {
				q.wakeAt(now, now)
				return
			}
		}
	}
}
