package quota

import (
	"math"
	"time"

	"github.com/ferrymq/ferry/store"
)

const (
	// A vhost is measured again when it has written its allowance, so a message costs only a subtraction.
	maxAllowanceBytes = 16 << 20
	// diskPoll is how often a vhost that is over its limit is measured.
	diskPoll = 200 * time.Millisecond
)

// diskUse is a vhost's part of the disk, as last measured.
type diskUse struct {
	usedBytes, queuedBytes int64
	limitBytes             int64 // 0: none
	allowance              int64
	over                   *account // nil while it has room
	refused                bool     // the file system had no room for the last message that a client offered
}

// measureDisk counts a message once for each queue and destination, but never more than the store holds in all.
func (v *Vhost) measureDisk(tx *store.Tx) {
	n, d := v.node, &v.disk
	queued, other := n.hooks.Measure(tx, v.name)
	d.queuedBytes, d.usedBytes = queued, queued+other
	// The store learns of this transaction's messages only when it ends.
	total := n.use(Disk) + n.placedBytes
	d.usedBytes = min(d.usedBytes, total)
	if d.limitBytes = int64(v.limits[Disk]); d.limitBytes > 0 || len(n.vhosts) == 1 {
		return
	}
	if room, known := n.RoomBytes(); known && room > 0 { // with none, the node as a whole is full
		d.limitBytes = int64(math.Ceil(FairShare * float64(d.usedBytes+room)))
	}
}

// RoomBytes is how much more the node may store: before the disk is full, or its limit on that is reached.
func (n *Node) RoomBytes() (room int64, known bool) {
	room, known = n.store.RoomBytes()
	left := int64(n.limit(Disk)) - n.use(Disk) - n.placedBytes
	if n.limit(Disk) > 0 && (!known || left < room) {
		return max(left, 0), true
	}
	return room, known
}

// judgeDisk measures the vhost, and either renews its allowance or finds it over a limit.
func (v *Vhost) judgeDisk(tx *store.Tx) {
	n, d := v.node, &v.disk
	wasOver := d.over != nil
	d.over, d.allowance = nil, maxAllowanceBytes
	if len(n.vhosts) == 1 && v.limit(Disk) == 0 {
		return
	}
	v.measureDisk(tx)
	judge := func(q *account, used, limit int64) {
		if wasOver {
			used += limit / 16 // so that it does not block again at once
		}
		if limit > 0 && used >= limit {
			d.over, d.allowance = q, 0
		} else if limit > 0 {
			d.allowance = min(d.allowance, max((limit-used)/2, limit/64, 1))
		}
	}
	judge(&n.account, n.use(Disk)+n.placedBytes, int64(n.limit(Disk)))
	judge(&v.account, d.usedBytes, d.limitBytes)
	if d.over == nil {
		return
	}
	if v.noteHit(d.over, Disk); n.diskTimer == nil && !n.stopped {
		n.diskTimer = time.AfterFunc(diskPoll, func() { n.store.Update(n.recheckDisk) })
	}
}

// recheckDisk wakes the publishers and lanes of the vhosts that have room again.
func (n *Node) recheckDisk(tx *store.Tx) {
	n.stopDiskTimer()
	for _, host := range n.vhosts {
		if host.disk.over == nil || n.stopped {
			continue
		}
		arrivalsWaited := host.HoldsArrivals()
		if host.judgeDisk(tx); host.disk.over == nil {
			n.hooks.PublishersHaveRoom(tx)
		}
		if arrivalsWaited && !host.HoldsArrivals() {
			n.hooks.ArrivalsHaveRoom(tx)
		}
	}
}

func (n *Node) stopDiskTimer() {
	if n.diskTimer != nil {
		n.diskTimer.Stop()
		n.diskTimer = nil
	}
}

// HoldsArrivals lets them in while little is queued. Otherwise two sites that are full of backlog for each other would wait for ever.
func (v *Vhost) HoldsArrivals() bool {
	limit := v.disk.limitBytes
	if v.disk.over == &v.node.account {
		limit = int64(v.node.limit(Disk))
	}
	return v.disk.over != nil && v.disk.queuedBytes >= limit/8
}

// OutOfDisk reports whether the vhost or the node has reached its limit on the disk.
func (v *Vhost) OutOfDisk(tx *store.Tx) bool {
	if v.disk.allowance <= 0 && v.disk.over == nil {
		v.judgeDisk(tx)
	}
	return v.disk.over != nil
}

// Obstacle says why the vhost's publishers wait.
func (v *Vhost) Obstacle() string {
	if over := v.disk.over; over != nil {
		return v.describe(over) + " has reached its limit on the disk"
	}
	if v.disk.refused {
		return DiskFull
	}
	return "a backlog for another site is full"
}

// MayMove reports whether the disk has room to write a stored message anew. If not, DiskHasRoom follows when it has.
func (n *Node) MayMove(tx *store.Tx, bytes int) bool {
	return n.MayWrite(tx, store.Write{Bytes: int64(bytes), Move: true})
}

// NeverFits reports whether a write is too large even for an empty disk.
func (n *Node) NeverFits(w store.Write) bool {
	return w.Bytes+2*w.BodyBytes > n.store.MaxWriteBytes()
}

// AdmitNew reports whether the disk has room for what a client adds, and remembers that as the reason for its wait.
func (v *Vhost) AdmitNew(tx *store.Tx, w store.Write) bool {
	v.disk.refused = !tx.Admit(w, &v.node.diskRoom)
	return !v.disk.refused
}

const (
	// unroutedShare is how many times smaller than a disk, or a limit on it, the unrouted spaces are together.
	unroutedShare = 8
	// capacityAge is how long a measurement of the disk serves, since it takes a system call.
	capacityAge = time.Second
)

// diskCapacity is how much the node could store in all, as last measured.
type diskCapacity struct {
	bytes int64 // 0 if that is unknown
	until time.Duration
}

// UnroutedSpace is small beside the disk and its limits, so that messages which nobody wants cannot block the rest.
func (v *Vhost) UnroutedSpace(tx *store.Tx, most int64) int64 {
	n, space := v.node, most
	if now := tx.Now(); now >= n.capacity.until {
		n.capacity = diskCapacity{until: now + capacityAge}
		if room, known := n.store.RoomBytes(); known {
			n.capacity.bytes = room + n.store.Health().DiskBytes
		}
	}
	vhosts := int64(len(n.vhosts))
	for _, limit := range [...]int64{n.capacity.bytes / vhosts, int64(n.limit(Disk)) / vhosts, int64(v.limits[Disk])} {
		if limit > 0 {
			space = min(space, limit/unroutedShare)
		}
	}
	return space
}

// DiskFull is why publishers wait while the file system has no room.
const DiskFull = "the disk is full"

// MayWrite asks the file system, not the limit. Whatever writes a message asks first, so that nothing can use up the room that draining needs.
func (n *Node) MayWrite(tx *store.Tx, w store.Write) bool { return tx.Admit(w, &n.diskRoom) }

// HasAllowance reports whether the vhost is known to be under its limits on the disk, with no need to measure it.
func (v *Vhost) HasAllowance() bool { return v.disk.allowance > 0 }

// SpendDisk counts what the transaction has stored for the vhost.
func (v *Vhost) SpendDisk(bytes int64) {
	v.disk.allowance -= bytes
	v.node.placedBytes += bytes
}

// EndTransaction says that the store now counts what SpendDisk was told.
func (n *Node) EndTransaction() { n.placedBytes = 0 }

// AtDiskLimit reports whether publishers wait for the disk limit of the node as a whole.
func (n *Node) AtDiskLimit() bool {
	for _, v := range n.vhosts {
		if v.disk.over == &n.account {
			return true
		}
	}
	return false
}
