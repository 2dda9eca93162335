package vhosts

import (
	"github.com/ferrymq/ferry/node/internal/deadletter"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
)

// Replay moves a dead letter back to the queue where it last died.
func (q *Queue) Replay(tx *store.Tx, id string) (home deadletter.Home, err error) {
	err = q.Browser.Take(tx, id, func(msg message.Message, storedBytes int) error {
		var dead bool
		switch home, dead = deadletter.HomeOf(msg.Properties, q.Host.set.site, q.Spec.Name); {
		case !dead && home.Queue == "":
			return errs.Newf(errs.PreconditionFailed, "message '%s' is no dead letter: it has no x-death header", id)
		case !dead:
			return errs.Newf(errs.PreconditionFailed, "message '%s' is no dead letter: it is already back in queue '%s'", id, home.Queue)
		case !q.Host.set.MayMove(tx, storedBytes):
			return ErrNoRoomToReplay
		}
		deadletter.Revive(&msg)
		deadletter.Forgive(&msg)
		r, err := q.Host.Route(tx, msg, tx.Now(), FromClient)
		if err != nil {
			return err
		}
		if home.Site != "" {
			return r.returnToSite(tx, home.Site, home.Queue)
		}
		return r.returnToQueue(tx, home.Queue)
	})
	return home, err
}

func (r *Plan) returnToQueue(tx *store.Tx, home string) error {
	if !r.EnterQueue(home) {
		return errs.Newf(errs.NotFound, "the message died in queue '%.255s', which vhost '%s' of this site does not have", home, r.Host.Name)
	}
	if r.Queues[0].admit(r) != Placed {
		return errs.Newf(errs.PreconditionFailed, "queue '%s' is full, so the message stays where it is", home)
	}
	r.Source = FromCommit // nobody sees it until the move is on disk
	r.deposit(tx)
	return nil
}

// returnToSite sends a dead letter the way that a reply goes, which needs no rule in the topology.
func (r *Plan) returnToSite(tx *store.Tx, site, home string) error {
	r.Source, r.ReplySite, r.HomeQueue = FromCommit, site, home
	if r.Host.set.Commit(tx, r) != Placed {
		return errs.Newf(errs.NotFound, "the message died at site '%.255s', which the topology does not have", site)
	}
	return nil
}

// ErrNoRoomToReplay refuses a replay on a full disk.
var ErrNoRoomToReplay = errs.Newf(errs.Unavailable, "cannot store messages: the disk is full")

// ReplayParked routes a message that was parked here as if it had just been published, and reports whether it was placed.
func (set *Set) ReplayParked(tx *store.Tx, parked *parking.Message) bool {
	var message message.Message
	host := set.vhosts[parked.Vhost]
	if host == nil || message.Decode(parked.Payload) != nil {
		return false
	}
	// The fix may have been to give the queue another dead-letter exchange or key.
	if queue := host.Queues[parked.DiedIn]; queue != nil && queue.Spec.DeadLetter != nil {
		message.Key = parked.OwnKey
		queue.DeadLetterRule().Readdress(&message)
	}
	message.RoutingHeader = nil
	r, err := set.Route(tx, parked.Vhost, message, parked.Born)
	return err == nil && r.Enter(message.Exchange) && set.Commit(tx, r) == Placed
}
