package session

import "github.com/ferrymq/ferry/store"

// maxLateWillBytes bounds the wills that wait in memory for room on the disk.
const maxLateWillBytes = 16 << 20

// LateWills holds the wills that fell due while the disk had no room, in order. Clients can come
// and go on a full disk, so writing their wills regardless would use up what draining needs.
type LateWills struct {
	waiting []lateWill
	bytes   int
}

type lateWill struct {
	bytes   int
	publish func(tx *store.Tx) (done bool)
}

// Offer publishes a will now or when there is room. It reports false if too many wait already.
func (l *LateWills) Offer(tx *store.Tx, w *Will, publish func(tx *store.Tx) (done bool)) bool {
	const overheadBytes = 1 << 10 // of the session that it keeps alive
	if len(l.waiting) == 0 && publish(tx) {
		return true
	}
	will := lateWill{w.Bytes() + overheadBytes, publish}
	if l.bytes+will.bytes > maxLateWillBytes {
		return false
	}
	l.waiting, l.bytes = append(l.waiting, will), l.bytes+will.bytes
	return true
}

// Retry publishes those that there is now room for.
func (l *LateWills) Retry(tx *store.Tx) {
	for len(l.waiting) > 0 && l.waiting[0].publish(tx) {
		l.bytes -= l.waiting[0].bytes
		l.waiting[0], l.waiting = lateWill{}, l.waiting[1:]
	}
}
