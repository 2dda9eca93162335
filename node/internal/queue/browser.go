package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// A browser is a consumer that is shown each ready message once, in their order of arrival, and takes none.
// It is not among the queue's consumers, so it has no turn, and keeps no queue from being deleted.

func (q *Queue) serveBrowsers(tx *store.Tx, now time.Duration) {
	var budget quota.Budget
	var heads []item
	for browser := range q.browsers.each {
		for browser.freeSlots() > 0 {
			heads = heads[:0]
			for _, b := range q.levels {
				heads = q.appendNext(tx, heads, b, browser.readKey)
			}
			if len(heads) == 0 {
				break
			}
			next := slices.MinFunc(heads, func(a, b item) int { return cmp.Compare(a.Key, b.Key) })
			if q.mustLoad(tx, next.Entry) {
				break
			}
			browser.readKey = next.Key
			if shown, ok := q.show(tx, next); ok && !shown.Held && browser.selects(&message.Parsed{Message: shown.Message}) {
				browser.Receiver.Deliver(tx, Delivery{Message: shown.Message, Headers: shown.Headers, Born: next.Born, Failures: q.returns.failures(next.Key, shown.Message.Seen)})
			} else if !budget.Spend(next.Entry, quota.StepScans) {
				q.wakeAt(now, now)
				return
			}
		}
	}
}

// Busy reports whether the queue is about to advance by itself, and may then deliver messages that it already has.
func (q *Queue) Busy(tx *store.Tx) bool {
	return q.gate.state == servingOnceSynced || q.loading || q.alarm.IsSet() && q.alarmAt <= tx.Now()
}
