package broker

import "github.com/ferrymq/ferry/store"

// credit is how many more messages a consumer has asked for. Unlike a prefetch, settling a delivery gives none back.
type credit struct {
	count, left uint32 // count is its deliveries and the credit that was drained, and wraps around
	drained     func(Credit) (note any)
}

// Credit is the state of a consumer's credit.
type Credit struct {
	Count, Left uint32
	Ready       int // messages in its queue
}

// Grant replaces a consumer's credit.
type Grant struct {
	Tag string
	// The client allows Credit more messages after the first Count. Any that are on their way to it use that up.
	Count, Credit uint32
	// Keep leaves the credit as it is instead.
	Keep bool
	// Drain uses up the credit that the queue has no messages for.
	Drain bool
	// Answer, if set, makes a note that is posted at once, or with Drain once no credit is left. It runs under the store's lock.
	Answer func(Credit) (note any)
}

// Grant gives credit to consumers that were started with Credited. An unknown tag is no error.
func (ch *Channel) Grant(grants ...Grant) {
	ch.client.broker.store.Update(func(*store.Tx) {
		for _, grant := range grants {
			if c := ch.consumers[grant.Tag]; c != nil {
				c.grant(grant)
			}
		}
	})
}

func (c *consumer) grant(g Grant) {
	if !g.Keep {
		c.credit.left = g.Credit - min(c.credit.count-g.Count, g.Credit)
	}
	if c.credit.drained = nil; g.Drain {
		c.credit.drained = g.Answer
		c.queue.Drain(c)
	} else if g.Answer != nil {
		c.postCredit(g.Answer)
	}
	c.queue.Touch()
}

func (c *consumer) postCredit(answer func(Credit) any) {
	c.channel.client.post(Event{Kind: Noted, Note: answer(Credit{c.credit.count, c.credit.left, c.queue.Ready()})})
}

// FinishDrain runs when the queue has delivered what it can. A consumer that something other than the lack of
// messages has stopped must go on waiting, or its client would take a full queue for an empty one.
func (c *consumer) FinishDrain(tx *store.Tx) (done bool) {
	if c.Cancelled() || c.credit.drained == nil {
		return true
	}
	if c.credit.left > 0 && (c.queue.Busy(tx) || c.FreeSlots() == 0) {
		return false
	}
	answer := c.credit.drained
	c.credit = credit{count: c.credit.count + c.credit.left}
	c.postCredit(answer)
	return true
}

// Withhold says how many bytes of deliveries the front end has taken and cannot send yet.
// They count as memory, and while there are any the channel's consumers get nothing more.
func (ch *Channel) Withhold(bytes int) {
	ch.client.broker.store.Update(func(tx *store.Tx) {
		if !ch.closed {
			ch.setWithheld(bytes)
			ch.resume(tx)
		}
	})
}

func (ch *Channel) setWithheld(bytes int) {
	ch.client.vhost.Quota.AddMemory(bytes - ch.withheldBytes)
	ch.withheldBytes = bytes
}

// PostSyncedOrStalled is PostSynced for consumers, who must be able to drain a disk that cannot be written.
func (c *Client) PostSyncedOrStalled(note any) {
	c.broker.store.Update(func(tx *store.Tx) {
		tx.AfterSyncOrStall(func(*store.Tx) { c.post(Event{Kind: Noted, Note: note}) })
	})
}
