package broker

import (
	"github.com/ferrymq/ferry/node/internal/deadletter"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// Replay moves a dead letter back to the queue where it last died, in one record, and returns that queue's name once this
// is on disk. The site is empty unless it is another. The message enters no exchange, so no other queue or site gets it a second time.
func (in Inspector) Replay(id string) (site, home string, err error) {
	c, b := in.client, in.client.broker
	errFull := errs.Newf(errs.Unavailable, "cannot store messages: the disk is full")
	if b.store.Health().Full {
		return "", "", errFull
	}
	err = b.await(func(tx *store.Tx) (bool, error) {
		// Anybody can write an x-death header, so this needs the right to reach every queue.
		if err := c.rights().mayPublish(""); err != nil {
			return false, err
		}
		q, err := c.readableQueue(in.queueName)
		if err != nil {
			return false, err
		}
		return true, q.Take(tx, id, func(msg message.Message, storedBytes int) error {
			if !b.MayMove(tx, storedBytes) {
				return errFull
			}
			if home = deadletter.Revive(&msg); home == "" {
				return errs.Newf(errs.PreconditionFailed, "message '%s' is no dead letter: it has no x-death header", id)
			}
			// Only the brokers' own record can send it to another site.
			if record := deadletter.Forgive(&msg); record.Site != "" && record.Site != b.site {
				site, home = record.Site, record.Queue
			}
			r := b.newPlan(tx, c.vhost, msg, tx.Now())
			if err := r.Parse(); err != nil {
				return err
			}
			if site != "" {
				return r.returnToSite(tx, site, home)
			}
			return r.returnToQueue(tx, home)
		})
	})
	return site, home, err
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
