package broker

import (
	"math"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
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

// SetElsewhere says how to learn the bytes of a vhost that are in backlogs for other sites, or parked.
func (b *Broker) SetElsewhere(_ *store.Tx, bytes func(tx *store.Tx, vhost string) int64) {
	b.elsewhere = bytes
}

// measureDisk counts a message once for each queue and destination, but never more than the store holds in all.
func (v *vhost) measureDisk(tx *store.Tx) {
	b, d := v.broker, &v.disk
	d.queuedBytes = b.deadLetters.bytesIn(v.name)
	for _, q := range v.queues {
		_, bytes := q.size()
		if d.queuedBytes += bytes; q.delays.list != nil {
			d.queuedBytes += q.delays.list.Bytes()
		}
	}
	d.usedBytes = d.queuedBytes + tx.List(retainedPrefix+v.name).Bytes()
	if b.elsewhere != nil {
		d.usedBytes += b.elsewhere(tx, v.name)
	}
	// The store learns of this transaction's messages only when it ends.
	total := b.use(quota.Disk) + b.placedBytes
	d.usedBytes = min(d.usedBytes, total)
	if d.limitBytes = int64(v.quota.limits[quota.Disk]); d.limitBytes > 0 || len(b.vhosts) == 1 {
		return
	}
	if room, known := b.RoomBytes(tx); known && room > 0 { // with none, the node as a whole is full
		d.limitBytes = int64(math.Ceil(fairShare * float64(d.usedBytes+room)))
	}
}

// RoomBytes is how much more the node may store: before the disk is full, or its limit on that is reached.
func (b *Broker) RoomBytes(*store.Tx) (room int64, known bool) {
	room, known = b.store.RoomBytes()
	left := int64(b.limit(quota.Disk)) - b.use(quota.Disk) - b.placedBytes
	if b.limit(quota.Disk) > 0 && (!known || left < room) {
		return max(left, 0), true
	}
	return room, known
}

// judgeDisk measures the vhost, and either renews its allowance or finds it over a limit.
func (v *vhost) judgeDisk(tx *store.Tx) {
	b, d := v.broker, &v.disk
	wasOver := d.over != nil
	d.over, d.allowance = nil, maxAllowanceBytes
	if len(b.vhosts) == 1 && v.limit(quota.Disk) == 0 {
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
	judge(&b.quota, b.use(quota.Disk)+b.placedBytes, int64(b.limit(quota.Disk)))
	judge(&v.quota, d.usedBytes, d.limitBytes)
	if d.over == nil {
		return
	}
	if v.noteHit(d.over, quota.Disk); b.diskTimer == nil && !b.stopped {
		b.diskTimer = time.AfterFunc(diskPoll, func() { b.store.Update(b.recheckDisk) })
	}
}

// recheckDisk wakes the publishers and lanes of the vhosts that have room again.
func (b *Broker) recheckDisk(tx *store.Tx) {
	b.stopDiskTimer()
	for _, host := range b.vhosts {
		if host.disk.over == nil || b.stopped {
			continue
		}
		arrivalsWaited := host.holdsArrivals()
		if host.judgeDisk(tx); host.disk.over == nil {
			b.RoomMade(tx)
		}
		if arrivalsWaited && !host.holdsArrivals() {
			b.observer.QueueHasRoom(tx)
		}
	}
}

func (b *Broker) stopDiskTimer() {
	if b.diskTimer != nil {
		b.diskTimer.Stop()
		b.diskTimer = nil
	}
}

// holdsArrivals lets them in while little is queued. Otherwise two sites that are full of backlog for each other would wait for ever.
func (v *vhost) holdsArrivals() bool {
	limit := v.disk.limitBytes
	if v.disk.over == &v.broker.quota {
		limit = int64(v.broker.limit(quota.Disk))
	}
	return v.disk.over != nil && v.disk.queuedBytes >= limit/8
}

// lacksDisk reports whether a message must wait for the limit on the disk.
func (v *vhost) lacksDisk(tx *store.Tx, r *Plan) bool {
	if v.disk.allowance > 0 || r.Source.Forced() || r.replaces || r.freesRetained(tx) {
		return false
	}
	return v.outOfDisk(tx) && (r.Source == FromClient || v.holdsArrivals())
}

func (v *vhost) outOfDisk(tx *store.Tx) bool {
	if v.disk.allowance <= 0 && v.disk.over == nil {
		v.judgeDisk(tx)
	}
	return v.disk.over != nil
}

// freesRetained reports whether a message clears a value that is there. Any other clearing only fills queues.
func (r *Plan) freesRetained(tx *store.Tx) bool {
	if r.Revision.Number == 0 || len(r.Message.Body) > 0 {
		return false
	}
	_, old := r.vhost.openShelf(tx).search(r.Message.Exchange, r.Message.Key)
	return r.Source == FromSite || old != nil && !old.cleared
}

func (v *vhost) spendDisk(r *Plan) {
	bytes := int64(len(r.Message.Body) + len(r.Message.Properties) + len(r.Message.Key) + entryBytes*len(r.Queues))
	v.disk.allowance -= bytes
	v.broker.placedBytes += bytes
}

// obstacle says why the vhost's publishers wait.
func (v *vhost) obstacle() string {
	if over := v.disk.over; over != nil {
		return v.describe(over) + " has reached its limit on the disk"
	}
	if v.disk.refused {
		return DiskFull
	}
	return "a backlog for another site is full"
}
