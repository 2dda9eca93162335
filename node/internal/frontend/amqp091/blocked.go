package amqp091

import (
	"bytes"
	"errors"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
)

// messageBytes is roughly what a waiting message takes beside its content.
const messageBytes = 256

// blocked holds the publishes that wait for the disk or a backlog. The reader goes on meanwhile, because a
// consumer's acks may be what makes room. Acks overtake only publishes that will be confirmed. A client without
// confirms relies on their order: otherwise it could ack a job, and then lose the result that it had published.
type blocked struct {
	first       *frontend.Background // publishes the first batch; nil if there is none
	batches     []*batch
	queuedBytes int // of the others
}

// publishOrWait is for a batch that acks may overtake.
func (c *connection) publishOrWait(b *batch) error {
	w, inBroker := &c.blocked, b.channel.inBroker
	if w.first == nil {
		taken, err := inBroker.Publish(c.ctx, b.publications, broker.PublishOptions{NoWait: true})
		if !errors.Is(err, broker.ErrWouldBlock) {
			return c.finishBatch(b, err)
		}
		b.publications = slices.Delete(b.publications, 0, taken)
		b.detach()
		ctx := c.ctx
		w.first, w.batches = c.conn.Go(func() error {
			_, err := inBroker.Publish(ctx, b.publications, broker.PublishOptions{})
			return err
		}), []*batch{b}
		return nil
	}
	w.batches = append(w.batches, b)
	if w.queuedBytes += b.detach(); w.queuedBytes > broker.UnreservedBytes {
		return c.awaitBlocked()
	}
	return nil
}

// detach lets the input buffer be reused, and gives the batch's size.
func (b *batch) detach() (size int) {
	for i := range b.publications {
		each := &b.publications[i]
		if each.Properties = bytes.Clone(each.Properties); len(each.Body) <= maxFrameBytes { // a larger one is a copy already
			each.Body = bytes.Clone(each.Body)
		}
		size += len(each.Key) + len(each.Properties) + len(each.Body) + messageBytes
	}
	return size
}

// resume waits for the first blocked batch, and offers the others again.
func (c *connection) resume() error {
	w := c.blocked
	c.blocked = blocked{}
	err := c.finishBatch(w.batches[0], w.first.Wait())
	for i := 1; i < len(w.batches) && err == nil; i++ {
		err = c.dispatch(w.batches[i])
	}
	return err
}

func (c *connection) awaitBlocked() (err error) {
	for c.blocked.first != nil && err == nil {
		err = c.resume()
	}
	return err
}
