package queue

import (
	"time"

	"github.com/ferrymq/ferry/store"
)

// serving says whether a queue may hand out messages. Before it does, the disk
// must say that it might have: then, after a crash, every message that a
// consumer could have seen is flagged as redelivered, at no cost per message.
type serving int

const (
	servingOff serving = iota
	servingOnceSynced
	servingOn
)

// gate holds a queue's serving state, and the request for a sync that will open it.
type gate struct {
	queue   *Queue
	state   serving
	askedAt time.Duration
	turn    int // tells the latest request for a sync from earlier ones
}

func (g *gate) open(tx *store.Tx) {
	q := g.queue
	switch {
	case g.state != servingOff:
	case !q.Durable():
		g.state = servingOn
	default:
		g.state = servingOnceSynced
		g.turn++
		turn := g.turn
		g.askedAt = tx.Now()
		q.saveState(tx)
		tx.AfterSyncOrStall(func(tx *store.Tx) {
			if g.turn == turn && g.state == servingOnceSynced {
				g.state = servingOn
				if !q.deleted {
					q.serve(tx, g.askedAt)
				}
				q.Touch()
			}
		})
	}
}

func (g *gate) shut(tx *store.Tx) {
	if g.state != servingOff {
		g.state = servingOff
		g.queue.saveState(tx)
	}
}
