package broker

import (
	"github.com/ferrymq/ferry/node/internal/deadletter"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

var errNoRoomToReplay = errs.Newf(errs.Unavailable, "cannot store messages: the disk is full")

// Replayed is the outcome for one dead letter.
type Replayed struct {
	Home deadletter.Home
	Err  error // why it stays where it is
}

// Home says where a replay would send a browsed message, and reports false if it is no dead letter.
func (in Inspector) Home(found *queue.Browsed) (deadletter.Home, bool) {
	return deadletter.HomeOf(found.Stored, in.client.broker.site, found.Queue)
}

// LastPosition is the Position of the queue's latest arrival. Work that stops there ends, however many more arrive.
func (in Inspector) LastPosition() (last uint64, err error) {
	err = in.inspect(func(_ *store.Tx, q *Queue) error {
		last = q.LastPosition()
		return nil
	})
	return last, err
}

// Replay moves dead letters back to the queues where they last died, in one record, and returns once this is on disk.
// One that cannot move does not stop the rest. They enter no exchange, so no other queue or site gets them a second time.
// The caller gives no more than one step of Browse.
func (in Inspector) Replay(ids ...string) (outcomes []Replayed, err error) {
	c, b := in.client, in.client.broker
	if b.store.Health().Full {
		return nil, errNoRoomToReplay
	}
	err = b.await(func(tx *store.Tx) (moved bool, err error) {
		// Anybody can write an x-death header, so this needs the right to reach every queue.
		if err := c.rights().mayPublish(""); err != nil {
			return false, err
		}
		q, err := c.readableQueue(in.queueName)
		if err != nil {
			return false, err
		}
		for _, id := range ids {
			outcome := replayOne(tx, c, q, id)
			outcomes, moved = append(outcomes, outcome), moved || outcome.Err == nil
		}
		return moved, nil
	})
	return outcomes, err
}

func replayOne(tx *store.Tx, c *Client, q *Queue, id string) Replayed {
	var home deadletter.Home
	err := q.Take(tx, id, func(msg message.Message, storedBytes int) error {
		var dead bool
		switch home, dead = deadletter.HomeOf(msg.Properties, c.broker.site, q.Spec.Name); {
		case !dead && home.Queue == "":
			return errs.Newf(errs.PreconditionFailed, "message '%s' is no dead letter: it has no x-death header", id)
		case !dead:
			return errs.Newf(errs.PreconditionFailed, "message '%s' is no dead letter: it is already back in queue '%s'", id, home.Queue)
		case !c.broker.MayMove(tx, storedBytes):
			return errNoRoomToReplay
		}
		deadletter.Revive(&msg)
		deadletter.Forgive(&msg)
		r := c.broker.newPlan(tx, c.vhost, msg, tx.Now())
		if err := r.Parse(); err != nil {
			return err
		}
		if home.Site != "" {
			return r.returnToSite(tx, home.Site, home.Queue)
		}
		return r.returnToQueue(tx, home.Queue)
	})
	return Replayed{home, err}
}

func (r *Plan) returnToQueue(tx *store.Tx, home string) error {
	if !r.EnterQueue(home) {
		return errs.Newf(errs.NotFound, "the message died in queue '%.255s', which vhost '%s' of this site does not have", home, r.vhost.name)
	}
	if r.Queues[0].admit(r) != Placed {
		return errs.Newf(errs.PreconditionFailed, "queue '%s' is full, so the message stays where it is", home)
	}
	r.Source = FromCommit // nobody sees it until the move is on disk
	r.Queues[0].enqueue(tx, r)
	return nil
}

// returnToSite sends a dead letter the way that a reply goes, which needs no rule in the topology.
func (r *Plan) returnToSite(tx *store.Tx, site, home string) error {
	r.Source, r.ReplySite, r.HomeQueue = FromCommit, site, home
	if r.vhost.broker.Commit(tx, r) != Placed {
		return errs.Newf(errs.NotFound, "the message died at site '%.255s', which the topology does not have", site)
	}
	return nil
}
