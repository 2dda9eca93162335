package store

import (
	"math"
	"slices"
)

// Segments are freed oldest first, so whatever is live in one must be copied before any later space returns.
// The reserve therefore follows the fullest segment. Its upper half lets stored messages move, which
// can be the only way in which they drain, and its lower half lets compaction carry that segment forward.

// Write describes bodies that a caller is about to add.
type Write struct {
	// Bytes is their sum, and BodyBytes the largest.
	Bytes, BodyBytes int64
	// Move says that they replace bodies which are already stored, and so may use half the reserve.
	Move bool
}

// RoomWaiter is told when the disk has room for a write that it was refused.
type RoomWaiter struct {
	// Wake runs inside an Update, once the smallest of the refused writes would fit.
	Wake func(tx *Tx)

	smallest Write
	waiting  bool
}

// Admit reports whether the disk has room for a write, with all that is logged so far counted. If not, the waiter is woken when it has.
func (tx *Tx) Admit(w Write, waiter *RoomWaiter) bool {
	s := tx.store
	if w.Bytes > s.limits.unsyncedBytes/8 {
		s.measureSpace() // another program may have used the disk while the store was idle
	}
	if s.shortfallLocked(w) <= 0 {
		return true
	}
	if !waiter.waiting || s.shortfallLocked(w) < s.shortfallLocked(waiter.smallest) {
		waiter.smallest = w
	}
	if !waiter.waiting {
		waiter.waiting = true
		s.roomWaiters = append(s.roomWaiters, waiter)
		s.roomWanted.Store(true)
		s.maintainerIdle = false
		s.maintainer.wake.Raise()
	}
	return false
}

// MaxWriteBytes is the most that one update could ever add, were the file system empty.
func (s *Store) MaxWriteBytes() int64 {
	if s.limits.diskBytes <= 0 {
		return math.MaxInt64
	}
	return max((s.limits.diskBytes-s.limits.reserveBytes-2*s.limits.segmentBytes*s.replica.copies())/s.replica.copies(), s.limits.segmentBytes)
}

// MaxBodyBytes is the largest body that the file system could ever hold, move and carry forward.
func (s *Store) MaxBodyBytes() int64 { return s.MaxWriteBytes() / 3 }

// RoomBytes is how much more may be written before the disk counts as full. A disk that cannot say is not known.
func (s *Store) RoomBytes() (bytes int64, known bool) {
	freeBytes, known := s.measureSpace()
	return max(freeBytes-s.reserve(0), 0), known
}

// reserve is the free space to keep, once a body of that size has been added.
func (s *Store) reserve(bodyBytes int64) int64 {
	carried := max(s.fullestBytes.Load(), s.limits.segmentBytes+bodyBytes)
	carried += (s.replica.copies() - 1) * (carried - s.limits.segmentBytes)
	return max(s.limits.reserveBytes, 2*carried+2*s.limits.unsyncedBytes)
}

// shortfallLocked is how much more must be free for a write.
func (s *Store) shortfallLocked(w Write) int64 {
	// New messages may go a little way into the reserve, since that is how the disk comes to count as full.
	kept := s.reserve(w.BodyBytes) - s.limits.unsyncedBytes
	if w.Move {
		kept = s.reserve(0) / 2
	}
	// All that is logged and not yet written will be in a replica's Raft log too. Once committed it cannot be refused.
	unwritten := s.log.Total() - s.writtenTotal.Load()
	kept += (s.replica.copies() - 1) * max(unwritten+w.Bytes-s.limits.unsyncedBytes, 0)
	return kept + w.Bytes + s.log.Total() - s.fullAtTotal.Load()
}

// leastShortfallLocked is how much more must be free for something that waits to go on, or 0.
func (s *Store) leastShortfallLocked() (least int64) {
	note := func(w Write) {
		if short := s.shortfallLocked(w); short > 0 && (least == 0 || short < least) {
			least = short
		}
	}
	if s.spaceCritical.Load() {
		note(Write{Bytes: s.limits.moveBytes, Move: true})
	}
	for _, waiter := range s.roomWaiters {
		note(waiter.smallest)
	}
	return least
}

// wakeRoomWaiters runs those whose write now fits.
func (tx *Tx) wakeRoomWaiters() {
	s := tx.store
	var woken []*RoomWaiter
	s.roomWaiters = slices.DeleteFunc(s.roomWaiters, func(waiter *RoomWaiter) bool {
		if waiter.waiting = s.shortfallLocked(waiter.smallest) > 0; !waiter.waiting {
			woken = append(woken, waiter)
		}
		return !waiter.waiting
	})
	s.roomWanted.Store(len(s.roomWaiters) > 0)
	for _, waiter := range woken {
		waiter.Wake(tx)
	}
}

// measureFullest finds the most that compaction must copy to free one segment. It is the maintainer's to call.
func (tx *Tx) measureFullest() {
	s := tx.store
	fullest := s.limits.segmentBytes
	for _, segment := range s.log.Segments() {
		if segment.Bytes > fullest {
			fullest = max(fullest, s.compactor.liveBytesLocked(segment))
		}
	}
	s.fullestBytes.Store(fullest)
}
