package broker

import (
	"container/heap"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/store"
)

const damagedPrefix = "broker/damaged/"

// Holder is a kind of place in which a message can be lost to a damaged disk.
type Holder string

// The holders.
const (
	InQueue    Holder = "queued"
	InParking  Holder = "parked"
	InRetained Holder = "retained"
)

// Damaged counts the messages that the site has ever lost there.
func Damaged(tx *store.Tx, holder Holder) int64 {
	value, _ := tx.Get(damagedPrefix + string(holder))
	count, _ := binary.Uvarint(value)
	return int64(count)
}

// CountDamaged adds to that. It belongs in the record that removes them.
func CountDamaged(tx *store.Tx, holder Holder, count int) {
	tx.Put(damagedPrefix+string(holder), binary.AppendUvarint(nil, uint64(Damaged(tx, holder))+uint64(count)))
}

// isDamaged tells, of an entry that could not be read, whether its body is lost for good.
func isDamaged(tx *store.Tx, entry store.Entry) bool {
	_, err := tx.Read(entry.Body)
	return errors.Is(err, store.ErrDamaged)
}

func (q *Queue) countDamaged(tx *store.Tx, count int) {
	q.counts.damaged += int64(count)
	if q.spec.is(Stream) {
		q.handedKey = q.lastKey // so that offsets go on after a restart
	}
	q.saveState(tx)
	CountDamaged(tx, InQueue, count)
}

// dropIfDamaged lets go of a ready message that could not be read, and reports whether it did.
func (q *Queue) dropIfDamaged(tx *store.Tx, ready item) bool {
	if !isDamaged(tx, ready.Entry) {
		return false
	}
	if !q.spec.is(Stream) {
		q.pass(ready)
	}
	q.remove(tx, ready.band, ready.Key)
	q.countDamaged(tx, 1)
	q.touch()
	return true
}

// dropDamaged lets go of all that a queue which is being loaded is known to have lost.
func (q *Queue) dropDamaged(tx *store.Tx) {
	count := 0
	for _, b := range q.bands {
		for _, entry := range tx.Damaged(b.list) {
			b.remove(tx, entry.Key)
			count++
		}
	}
	if d := &q.delays; d.list != nil {
		gone := map[uint64]bool{}
		for _, entry := range tx.Damaged(d.list) {
			gone[entry.Key] = tx.Remove(d.list, entry.Key)
		}
		d.due, count = slices.DeleteFunc(d.due, func(each delayed) bool { return gone[each.key] }), count+len(gone)
		heap.Init(d)
	}
	if count > 0 {
		q.countDamaged(tx, count)
	}
}

// reviveQueue gives messages whose queue's definition was lost a plain queue of the same name.
func (b *Broker) reviveQueue(tx *store.Tx, storeName string) *Queue {
	length, rest, _ := strings.Cut(storeName, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n >= len(rest) {
		return nil
	}
	queue := b.ensureVhost(rest[:n]).addQueue(tx, QueueSpec{Name: rest[n+1:], Durable: true})
	queue.save(tx)
	b.logger.Warn("a queue's definition was lost, so its messages are in a plain durable queue", "vhost", rest[:n], "queue", queue.spec.Name)
	return queue
}

// loseIfDamaged lets go of a retained value or a tombstone that could not be read.
func (s *shelf) loseIfDamaged(tx *store.Tx, list *store.List, entry store.Entry) bool {
	if !isDamaged(tx, entry) {
		return false
	}
	s.forget(tx, entry.Mark)
	if tx.Remove(list, entry.Key); list == s.values {
		CountDamaged(tx, InRetained, 1)
	}
	return true
}
