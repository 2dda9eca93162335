package broker

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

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
	Headers []byte // as in an Event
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

// Browse shows a queue's messages in their order of arrival, from the one after
// an id or else from the first. It goes through one step of them, at most limit,
// and gives the id to go on from, which is empty at the end.
func (c *Client) Browse(queueName, after string, limit int) (found []Browsed, next string, err error) {
	key, ok := keyOf(after)
	if !ok && after != "" {
		return nil, "", errs.Newf(errs.PreconditionFailed, "'%.40s' is not the id of a message", after)
	}
	c.broker.store.Update(func(tx *store.Tx) {
		var queue *Queue
		if queue, err = c.readableQueue(queueName); err != nil {
			return
		}
		var heads []item
		for _, b := range queue.bands {
			heads = queue.appendNext(tx, heads, b, key)
		}
		for budget := (quota.Budget{}); len(heads) > 0 && budget.Within(min(limit, quota.StepMessages)); {
			first := slices.MinFunc(heads, func(a, b item) int { return cmp.Compare(a.Key, b.Key) })
			heads = slices.DeleteFunc(heads, func(head item) bool { return head.band == first.band })
			heads = queue.appendNext(tx, heads, first.band, first.Key)
			if shown, ok := queue.show(tx, first); ok {
				found = append(found, shown)
			}
			budget.Spend(first.Entry, quota.StepMessages)
			next = idOf(first.Entry)
		}
		if len(heads) == 0 {
			next = ""
		}
	})
	return found, next, err
}

func (q *Queue) appendNext(tx *store.Tx, heads []item, b *band, after uint64) []item {
	if entry, ok := tx.Next(b.list, after); ok && entry.Key <= q.visibleKey {
		return append(heads, item{Entry: entry, band: b})
	}
	return heads
}

// requeuedPlace is a key's index among those that are ready again.
func (b *band) requeuedPlace(key uint64) (place int, found bool) {
	b.sortRequeued()
	return slices.BinarySearchFunc(b.requeued, key, func(each, key uint64) int { return cmp.Compare(key, each) })
}

func (b *band) holds(key uint64) bool {
	_, picked := b.ahead[key]
	_, back := b.requeuedPlace(key)
	return (picked || key <= b.cursorKey) && !back
}

// show leaves out a message that has expired, and only waits to reach the head.
func (q *Queue) show(tx *store.Tx, found item) (Browsed, bool) {
	stream := q.spec.Is(routing.Stream)
	held := !stream && found.band.holds(found.Key)
	if !stream && !held && expired(found.Entry, tx.Now()) {
		return Browsed{}, false
	}
	msg, ok := q.read(tx, found.Entry)
	if msg.Instructed {
		msg.Properties = message.WithoutInstructions(msg.Properties)
	}
	headers := q.vhost.broker.stamps.Headers(msg.Path)
	if stream {
		headers = props.AppendFields(slices.Clip(headers), props.Table{{Name: "x-stream-offset", Value: int64(found.Key - 1)}})
	} else if _, back := found.band.requeuedPlace(found.Key); back || found.Key <= q.seenKey {
		msg.Seen = true
	}
	return Browsed{ID: idOf(found.Entry), Held: held, Message: msg, Headers: headers}, ok
}

func (c *Client) findMessage(tx *store.Tx, queueName, id string) (*Queue, item, error) {
	queue, err := c.readableQueue(queueName)
	if err != nil {
		return nil, item{}, err
	}
	if key, ok := keyOf(id); ok {
		for _, b := range queue.bands {
			if next := queue.appendNext(tx, nil, b, key-1); next != nil && idOf(next[0].Entry) == id {
				return queue, next[0], nil
			}
		}
	}
	return nil, item{}, noMessage(queueName, id)
}

func noMessage(queue, id string) error {
	return errs.Newf(errs.NotFound, "no message with id '%.40s' in queue '%s'", id, queue)
}

// Peek shows the message with an id that Browse gave.
func (c *Client) Peek(queueName, id string) (shown Browsed, err error) {
	c.broker.store.Update(func(tx *store.Tx) {
		queue, found, lookErr := c.findMessage(tx, queueName, id)
		if err = lookErr; err == nil {
			var ok bool
			if shown, ok = queue.show(tx, found); !ok {
				err = noMessage(queueName, id)
			}
		}
	})
	return shown, err
}

// DeleteMessage discards one message that nobody holds, and returns once that is on disk. It makes no dead letter.
func (c *Client) DeleteMessage(queueName, id string) error {
	return c.broker.await(func(tx *store.Tx) (bool, error) {
		queue, found, err := c.findLoose(tx, queueName, id)
		if err != nil {
			return false, err
		}
		queue.takeLoose(tx, found)
		queue.counts.discarded++
		queue.unsaved = true
		return true, nil
	})
}

// findLoose finds a message that may be taken out of turn.
func (c *Client) findLoose(tx *store.Tx, queueName, id string) (*Queue, item, error) {
	queue, found, err := c.findMessage(tx, queueName, id)
	switch {
	case err != nil:
	case queue.spec.Is(routing.Stream):
		err = errs.Newf(errs.Unsupported, "queue '%s' is a stream, which keeps every message until its retention ends", queueName)
	case found.band.holds(found.Key):
		err = errs.Newf(errs.Locked, "a consumer holds message '%s' of queue '%s'", id, queueName)
	}
	return queue, found, err
}

func (q *Queue) takeLoose(tx *store.Tx, found item) {
	if place, back := found.band.requeuedPlace(found.Key); back {
		found.band.requeued = slices.Delete(found.band.requeued, place, place+1)
	}
	q.readyBytes -= int64(bodyBytes(found.Entry))
	q.remove(tx, found.band, found.Key)
	q.touch()
}

// IsStream reports whether a queue of that name is a stream.
func (c *Client) IsStream(queueName string) (stream bool) {
	c.broker.store.Update(func(*store.Tx) {
		queue := c.vhost.queues[queueName]
		stream = queue != nil && queue.spec.Is(routing.Stream)
	})
	return stream
}
