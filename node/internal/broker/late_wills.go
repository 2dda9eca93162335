package broker

import (
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// maxLateWillBytes bounds the wills that wait in memory for room on the disk.
const maxLateWillBytes = 16 << 20

// smallWillBytes is about what any session's record takes.
const smallWillBytes = 1 << 10

// lateWills holds the wills that fell due while the disk had no room, in order. Clients can come
// and go on a full disk, so writing their wills regardless would use up what draining needs.
type lateWills struct {
	waiting []lateWill
	bytes   int
}

type lateWill struct {
	bytes   int
	publish func(tx *store.Tx) Outcome
}

// offer publishes a will now or when there is room. It reports false if too many wait already.
func (l *lateWills) offer(tx *store.Tx, farewell *session.Will, publish func(tx *store.Tx) Outcome) bool {
	const overheadBytes = 1 << 10 // of the session that it keeps alive
	if len(l.waiting) == 0 && publish(tx) != MustWait {
		return true
	}
	will := lateWill{farewell.Bytes() + overheadBytes, publish}
	if l.bytes+will.bytes > maxLateWillBytes {
		return false
	}
	l.waiting, l.bytes = append(l.waiting, will), l.bytes+will.bytes
	return true
}

func (l *lateWills) retry(tx *store.Tx) {
	for len(l.waiting) > 0 && l.waiting[0].publish(tx) != MustWait {
		l.bytes -= l.waiting[0].bytes
		l.waiting[0], l.waiting = lateWill{}, l.waiting[1:]
	}
}
