package admin

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
)

// damageShownFor is how long damage stays among the problems. The counts stay for good.
const damageShownFor = 30 * 24 * time.Hour

func (c *collector) addDisk(health store.Health) {
	if health.Failing != nil {
		c.Raise(status.DiskFailing, "the disk cannot be written, so publishers and links wait until it works again: %v", health.Failing)
	} else if health.Full {
		c.Raise(status.DiskFull, "the disk is full, so publishers and links wait; free some space, or let consumers drain the queues")
	} else if health.RoomWanted {
		c.Raise(status.DiskFull, "the disk is too full for some messages, so their publishers and links wait; free some space, or let consumers drain the queues")
	}
	if health.Waiting > diskStalledAfter {
		c.Raise(status.DiskStalled, "a write to the disk has not returned, so nothing is confirmed").ForSeconds = health.Waiting.Seconds()
	}
}

func (c *collector) addDeadLetters(tx *store.Tx) {
	if count := c.site.Broker.Vhosts.StarvedDeadLetters(tx); count > 0 {
		c.Raise(status.DeadLettersWaiting, "the disk has no room to write %s; drain the dead-letter queues or any others, or free some space", status.Counted(count, "dead letter"))
	}
}

// addDamage needs the queues to have been added.
func (c *collector) addDamage(tx *store.Tx) {
	c.Damaged = status.Damaged{
		Queued: records.Damaged(tx, records.InQueue), Parked: records.Damaged(tx, records.InParking), Retained: records.Damaged(tx, records.InRetained),
	}
	recent := slices.DeleteFunc(tx.Damage(), func(d store.Damage) bool { return tx.Now()-d.Found >= damageShownFor })
	if len(recent) == 0 {
		return
	}
	last := recent[len(recent)-1]
	c.Raise(status.StoreDamaged, "damage was found in %s of the log, last %s: %s; all that is intact was kept, but check the disk", status.Counted(len(recent), "file"), last.File, last.Problem)
	if at := slices.IndexFunc(recent, func(d store.Damage) bool { return d.Incomplete }); at >= 0 {
		c.Raise(status.StoreIncomplete, "changes may have been lost with %s: more messages than are counted may be missing, "+
			"some may be delivered again, and queues or bindings that clients made may be gone", recent[at].File)
	}
	for _, q := range c.Queues {
		if q.Damaged > 0 {
			c.Raise(status.MessagesDamaged, "queue %q in vhost %q has lost %s to a damaged disk", q.Name, q.Vhost, status.Counted(q.Damaged, "message")).
				Subject = federation.Subject{Vhost: q.Vhost, Queue: q.Name}
		}
	}
	if d := c.Damaged; d.Parked+d.Retained > 0 {
		c.Raise(status.MessagesDamaged, "%s and %s were lost to a damaged disk", status.Counted(d.Parked, "parked message"), status.Counted(d.Retained, "retained value"))
	}
}
