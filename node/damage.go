package node

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// damageShownFor is how long damage stays among the problems. The counts stay for good.
const damageShownFor = 30 * 24 * time.Hour

// Damaged counts the messages that a site has lost to a damaged disk, other than on lanes.
type Damaged struct {
	Queued   int64 `json:"queued"` // also of queues that are gone
	Parked   int64 `json:"parked"`
	Retained int64 `json:"retained"`
}

func (n *Node) reportDisk(health store.Health, problem raise) {
	if health.Failing != nil {
		problem("disk-failing", "the disk cannot be written, so publishers and links wait until it works again: %v", health.Failing)
	} else if health.Full {
		problem("disk-full", "the disk is full, so publishers and links wait; free some space, or let consumers drain the queues")
	}
}

func (n *Node) reportDeadLetters(tx *store.Tx, problem raise) {
	if count := n.broker.StarvedDeadLetters(tx); count > 0 {
		problem("dead-letters-waiting", "the disk has no room to write %s; drain the dead-letter queues or any others, or free some space", counted(count, "dead letter"))
	}
}

// reportDamage expects the queues to be in the status already.
func reportDamage(tx *store.Tx, status *Status, problem raise) {
	status.Damaged = Damaged{broker.Damaged(tx, broker.InQueue), broker.Damaged(tx, broker.InParking), broker.Damaged(tx, broker.InRetained)}
	recent := slices.DeleteFunc(tx.Damage(), func(d store.Damage) bool { return tx.Now()-d.Found >= damageShownFor })
	if len(recent) == 0 {
		return
	}
	last := recent[len(recent)-1]
	problem("store-damaged", "damage was found in %s of the log, last %s: %s; all that is intact was kept, but check the disk", counted(len(recent), "file"), last.File, last.Problem)
	if at := slices.IndexFunc(recent, func(d store.Damage) bool { return d.Incomplete }); at >= 0 {
		problem("store-incomplete", "changes may have been lost with %s: more messages than are counted may be missing, "+
			"some may be delivered again, and queues or bindings that clients made may be gone", recent[at].File)
	}
	for _, q := range status.Queues {
		if q.Damaged > 0 {
			problem("messages-damaged", "queue %q in vhost %q has lost %s to a damaged disk", q.Name, q.Vhost, counted(q.Damaged, "message")).
				Subject = federation.Subject{Vhost: q.Vhost, Queue: q.Name}
		}
	}
	if d := status.Damaged; d.Parked+d.Retained > 0 {
		problem("messages-damaged", "%s and %s were lost to a damaged disk", counted(d.Parked, "parked message"), counted(d.Retained, "retained value"))
	}
}
