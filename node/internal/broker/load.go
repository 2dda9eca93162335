package broker

import "github.com/ferrymq/ferry/store"

// mustLoad reports whether a message has yet to come from a slow disk. The queue advances once it has.
func (q *Queue) mustLoad(tx *store.Tx, entry store.Entry) bool {
	if !tx.Slow(entry.Body) {
		return false
	}
	if !q.loading {
		q.loading = true
		tx.AfterLoad(entry.Body, func(tx *store.Tx) {
			if q.loading = false; !q.vhost.broker.stopped {
				q.touch()
			}
		})
	}
	return true
}
