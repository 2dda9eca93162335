package stomp

import (
	"cmp"
	"errors"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// maxBatch bounds how long one client holds the broker at a time.
const maxBatch = 1024

// batch is the frames that one read brought, as far as they can go to the broker together.
type batch struct {
	sends    []queuedSend
	receipts []pendingReceipt
	// So many of those came while an earlier batch was blocked, and before the settlements.
	keptSends, keptReceipts, keptBytes int

	settling    *subscription
	settlements []broker.Settlement
}

type queuedSend struct {
	broker.Publication
	declare func() error // makes its queue, should that be missing; or nil
	receipt *string
}

// pendingReceipt is a receipt that is due once so many of the batch's messages are on disk.
type pendingReceipt struct {
	id    string
	after int
}

func (c *connection) addReceipt(receipt *string) error {
	b := &c.batch
	if receipt != nil {
		b.receipts = append(b.receipts, pendingReceipt{*receipt, len(b.sends)})
	}
	if len(b.sends)+len(b.receipts)+len(b.settlements) >= maxBatch {
		return c.flush()
	}
	return nil
}

// flush returns once the broker has all that was read. What came before an error still gets its receipts.
func (c *connection) flush() error {
	if err := c.submit(); err != nil {
		return cmp.Or(c.flush(), err)
	}
	if c.blocked == nil {
		return nil
	}
	return cmp.Or(c.awaitBlocked(), c.flush())
}

// submit is flush, but may leave messages blocked.
func (c *connection) submit() error {
	if b := &c.batch; b.settling != nil {
		err := c.applySettlements(b.settling, b.settlements)
		if b.settling, b.settlements = nil, nil; err != nil {
			b.sends, b.receipts = b.sends[:b.keptSends], b.receipts[:b.keptReceipts]
			return blame(err, nil)
		}
	}
	if c.blocked != nil {
		if c.batch.keep() {
			return nil
		}
		if err := c.awaitBlocked(); err != nil {
			return err
		}
	}
	b := c.batch
	c.batch = batch{}
	taken, err := c.offer(b.sends, len(c.subscriptions.byNumber) > 0 && b.receipted())
	if errors.Is(err, broker.ErrWouldBlock) {
		c.offerLater(b, taken)
		return nil
	}
	return c.answer(&b, taken, err)
}

func (c *connection) offerLater(b batch, taken int) {
	c.blocked = c.conn.Go(func() error {
		more, err := c.offer(b.sends[taken:], false)
		return c.answer(&b, taken+more, err)
	})
}

// answer posts the receipts that are due, and blames an error on its frame.
func (c *connection) answer(b *batch, taken int, err error) error {
	var due []string
	for _, receipt := range b.receipts {
		if receipt.after <= taken {
			due = append(due, receipt.id)
		}
	}
	if due != nil {
		if err := c.conn.Take(c.receiptSlots); err != nil {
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

// offer makes a queue only on finding it missing, so a steady sender pays nothing for that.
func (c *connection) offer(sends []queuedSend, noWait bool) (taken int, err error) {
	publications := make([]broker.Publication, len(sends))
	for i := range sends {
		publications[i] = sends[i].Publication
	}
	for declaredFor := -1; taken < len(sends); declaredFor = taken {
		count, err := c.publisher.Publish(c.ctx, publications[taken:], broker.PublishOptions{StopAtRefusal: true, NoWait: noWait})
		if taken += count; isMissing(err) && sends[taken].declare != nil && taken != declaredFor {
			err = sends[taken].declare()
		}
		if err != nil {
			return taken, err
		}
	}
	return taken, nil
}
