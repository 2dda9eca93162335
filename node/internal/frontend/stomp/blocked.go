package stomp

import "github.com/ferrymq/ferry/node/internal/broker"

// While the disk or a backlog blocks a subscriber's SEND, the reader goes on, since its ACKs may be
// what makes room. They overtake only frames that a RECEIPT will cover: a client that asks for none
// relies on their order. Otherwise it could acknowledge a job, and then lose the result that it had sent.

// frameBytes is roughly what a waiting frame takes beside its content.
const frameBytes = 256

// receipted reports whether a receipt follows all of the batch's messages.
func (b *batch) receipted() bool {
	return len(b.sends) == 0 || len(b.receipts) > 0 && b.receipts[len(b.receipts)-1].after == len(b.sends)
}

// keep leaves the batch behind the blocked one, if ACKs may overtake it and it is small.
func (b *batch) keep() bool {
	for _, each := range b.sends[b.keptSends:] {
		b.keptBytes += len(each.Key) + len(each.Properties) + len(each.Body) + frameBytes
	}
	for _, each := range b.receipts[b.keptReceipts:] {
		b.keptBytes += len(each.id) + frameBytes
	}
	b.keptSends, b.keptReceipts = len(b.sends), len(b.receipts)
	return b.receipted() && b.keptBytes <= broker.UnreservedBytes
}

// awaitBlocked returns once the blocked batch is in the broker. After its error, later frames do nothing.
func (c *connection) awaitBlocked() error {
	err := c.blocked.Wait()
	if c.blocked = nil; err != nil {
		c.batch = batch{}
	}
	return err
}
