package stomp

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// maxBatch bounds how long one client holds the core at a time.
const maxBatch = 1024

// batch is the frames that one read brought, as far as they can go to the core together.
type batch struct {
	sends    []queuedSend
	receipts []promised

	settling    *subscription
	settlements []broker.Settlement
}

type queuedSend struct {
	broker.Publication
	declare func() error // makes its queue, should that be missing; or nil
	receipt *string
}

// promised is a receipt that is due once so many of the batch's messages are on disk.
type promised struct {
	id    string
	after int
}

func (c *connection) promise(receipt *string) error {
	b := &c.batch
	if receipt != nil {
		b.receipts = append(b.receipts, promised{*receipt, len(b.sends)})
	}
	if len(b.sends)+len(b.receipts)+len(b.settlements) >= maxBatch {
		return c.flush()
	}
	return nil
}

// flush hands the batch to the core. What came before an error still gets its receipts.
func (c *connection) flush() error {
	b := c.batch
	c.batch = batch{}
	if b.settling != nil {
		if err := c.applySettlements(b.settling, b.settlements); err != nil {
			return blame(err, nil)
		}
	}
	taken, err := c.offer(b.sends)
	var due []string
	for _, receipt := range b.receipts {
		if receipt.after <= taken {
			due = append(due, receipt.id)
		}
	}
	if due != nil {
		if err := c.takeReceiptSlot(); err != nil {
			return err
		}
		c.client.PostSynced(&note{receipts: due, slots: c.receiptSlots})
		c.awaitingSync = true
	}
	if err != nil && taken < len(b.sends) {
		return blame(err, b.sends[taken].receipt)
	}
	return err
}

func (c *connection) takeReceiptSlot() error {
	select {
	case c.receiptSlots <- struct{}{}:
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

// offer makes a queue only on finding it missing, so a steady sender pays nothing for that.
func (c *connection) offer(sends []queuedSend) (taken int, err error) {
	publications := make([]broker.Publication, len(sends))
	for i := range sends {
		publications[i] = sends[i].Publication
	}
	for declaredFor := -1; taken < len(sends); declaredFor = taken {
		count, err := c.publisher.Offer(c.ctx, publications[taken:])
		if taken += count; isMissing(err) && sends[taken].declare != nil && taken != declaredFor {
			err = sends[taken].declare()
		}
		if err != nil {
			return taken, err
		}
	}
	return taken, nil
}
