package broker

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Offer is Publish for a protocol that can refuse a message only by stopping: it
// ends at the first that is turned away, and says how many came before. Nothing
// is confirmed or returned. A Mandatory message names a queue, which must exist.
func (s *Channel) Offer(ctx context.Context, batch []Publication) (taken int, err error) {
	for err == nil && taken < len(batch) {
		var count int
		if count, err = s.client.vhost.quota.AwaitTurn(ctx, len(batch)-taken, false); err == nil {
			count, err = s.offer(ctx, batch[taken:taken+count])
			taken += count
		}
	}
	return taken, err
}

func (s *Channel) offer(ctx context.Context, batch []Publication) (taken int, err error) {
	err = s.withRoom(ctx, func(tx *store.Tx) (done bool, err error) {
		if s.closed {
			return true, errClosed
		}
		for now := tx.Now(); taken < len(batch) && !s.turnIsOver(); taken++ {
			if err := s.checkQueue(&batch[taken]); err != nil {
				return true, err
			}
			switch outcome, err := s.accept(tx, &Publication{Message: batch[taken].Message}, FromClient, now); {
			case err != nil || outcome == MustWait:
				return false, err
			case outcome == Rejected:
				return true, errs.Newf(errs.PreconditionFailed, "a queue or a backlog has no room for the message with key '%s'", batch[taken].Key)
			}
		}
		return taken == len(batch), nil
	})
	return taken, err
}

func (s *Channel) checkQueue(p *Publication) error {
	if host := s.client.vhost; p.Mandatory && host.queues[p.Key] == nil && !isReplyAddress(p.Key) {
		return errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", p.Key, host.name)
	}
	return nil
}

// Sync returns once all that the client has done is on disk.
func (c *Client) Sync(ctx context.Context) error {
	synced := make(chan struct{})
	c.broker.store.Update(func(tx *store.Tx) { tx.AfterSync(func(*store.Tx) { close(synced) }) })
	return c.broker.wait(ctx, synced)
}

// PostSynced is Post, once all that the client has done is on disk. Such notes keep their order.
func (c *Client) PostSynced(note any) {
	c.broker.store.Update(func(tx *store.Tx) {
		tx.AfterSync(func(*store.Tx) { c.post(Event{Kind: Noted, Note: note}) })
	})
}

// Holding counts the deliveries that the session has yet to settle.
func (s *Channel) Holding() (count int) {
	s.client.broker.store.Update(func(*store.Tx) { count = s.holding() })
	return count
}

// Rebind is Bind, and then removes a client's bindings of the queue that differ from it only by their selector.
func (c *Client) Rebind(spec routing.BindingSpec) error {
	if err := c.Bind(spec); err != nil {
		return err
	}
	return c.broker.await(func(tx *store.Tx) (changed bool, err error) {
		queue, err := c.findQueue(spec.Target)
		if err != nil {
			return false, err
		}
		for each := range queue.bindings {
			other := each.spec
			if other.Where = spec.Where; !each.declared && each.identity != spec.Identity() && other.Identity() == spec.Identity() {
				c.vhost.unbind(tx, each)
				changed = true
			}
		}
		return changed, nil
	})
}
