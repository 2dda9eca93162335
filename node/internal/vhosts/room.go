package vhosts

import (
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// Usages lists the limits that apply, and how much of each is used.
func (set *Set) Usages(tx *store.Tx) []quota.Usage { return set.Quota.Usages(tx) }

// SetElsewhere says how to learn the bytes of a vhost that are in backlogs for other sites, or parked.
func (set *Set) SetElsewhere(_ *store.Tx, bytes func(tx *store.Tx, vhost string) int64) {
	set.elsewhere = bytes
}

// measureDisk gives the bytes that a vhost has in its queues, and in its retained values, backlogs and parked messages.
func (set *Set) measureDisk(tx *store.Tx, name string) (queued, other int64) {
	queued = set.engine.DeadLetterBytes(name)
	for _, q := range set.vhosts[name].Queues {
		status := q.Status()
		queued += status.Bytes + status.DelayedBytes
	}
	if _, other = retained.Size(tx, name); set.elsewhere != nil {
		other += set.elsewhere(tx, name)
	}
	return queued, other
}

// RoomBytes is how much more the node may store: before the disk is full, or its limit on that is reached.
func (set *Set) RoomBytes(*store.Tx) (room int64, known bool) { return set.Quota.RoomBytes() }

// MayMove reports whether the disk has room to write a stored message anew. If not, the observer hears QueueHasRoom and QueueChanged when it has.
func (set *Set) MayMove(tx *store.Tx, bytes int) bool { return set.Quota.MayMove(tx, bytes) }

// MayAdd is MayMove for a copy that replaces nothing.
func (set *Set) MayAdd(tx *store.Tx, bytes int) bool {
	return set.Quota.MayWrite(tx, store.Write{Bytes: int64(bytes)})
}

// AtDiskLimit reports whether publishers wait for the disk limit of the node as a whole.
func (set *Set) AtDiskLimit() (reached bool) {
	set.store.Update(func(*store.Tx) { reached = set.Quota.AtDiskLimit() })
	return reached
}

// StarvedDeadLetters counts the dead letters that wait for room on the disk.
func (set *Set) StarvedDeadLetters(*store.Tx) int64 { return set.engine.StarvedDeadLetters() }

// RoomMade wakes the publishers that wait for a full backlog.
func (set *Set) RoomMade(*store.Tx) {
	if set.room != nil {
		close(set.room)
		set.room = nil
	}
}

// RoomSignal is closed at the next RoomMade.
func (set *Set) RoomSignal() <-chan struct{} {
	if set.room == nil {
		set.room = make(chan struct{})
	}
	return set.room
}

// diskHasRoom wakes all that the store has refused.
func (set *Set) diskHasRoom(tx *store.Tx) {
	if set.stopped {
		return
	}
	if set.hooks.DiskHasRoom != nil {
		set.hooks.DiskHasRoom(tx)
	}
	set.engine.DiskHasRoom()
	set.RoomMade(tx)
	set.observer.QueueHasRoom(tx)
	set.observer.QueueChanged(tx)
}
