package amqp

import (
	"sync"

	"github.com/ferrymq/ferry/node/internal/amqp/wire"
	"github.com/ferrymq/ferry/node/internal/broker"
)

// maxBatch bounds how long one client holds the core at a time.
const maxBatch = 1024

// batch is a run of publishes, or of settlements, from one channel, which go
// to the core in one call. It may point into the input buffer, so it is flushed
// before the next read, and before any other method so that order is kept.
type batch struct {
	channel      *channel
	method       wire.ID
	publications []broker.Publication
	settlements  []broker.Settlement
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// batchFor returns a batch with room for c.method on a channel. It returns nil
// if the channel is closing, perhaps because of the batch before.
func (c *connection) batchFor(ch *channel) (*batch, error) {
	if b := c.batch; b != nil && b.channel == ch && b.method == c.method && len(b.publications)+len(b.settlements) < maxBatch {
		return b, nil
	}
	if err := c.flush(); err != nil || ch.session == nil {
		return nil, err
	}
	c.batch = batches.Get().(*batch)
	c.batch.channel, c.batch.method = ch, c.method
	return c.batch, nil
}

// publish takes the channel's finished message.
func (c *connection) publish(ch *channel) error {
	b, err := c.batchFor(ch)
	if b != nil {
		b.publications = append(b.publications, ch.incoming.Publication)
		ch.expectsAnswers = ch.expectsAnswers || ch.incoming.Mandatory
	}
	c.endMessage(ch)
	return err
}

func (c *connection) settle(ch *channel, settlement broker.Settlement) error {
	b, err := c.batchFor(ch)
	if b != nil {
		b.settlements = append(b.settlements, settlement)
	}
	return err
}

// flush hands the batch to the core. An error that it returns ends the connection.
func (c *connection) flush() (err error) {
	defer c.client.Release(c.spentBytes)
	c.spentBytes = 0
	b := c.batch
	if b == nil {
		return nil
	}
	c.batch = nil
	ch, method := b.channel, b.method
	if method == wire.IDBasicPublish {
		err = ch.session.Publish(c.ctx, b.publications)
	} else {
		err = ch.session.Settle(b.settlements...)
	}
	clear(b.publications)
	*b = batch{publications: b.publications[:0], settlements: b.settlements[:0]}
	batches.Put(b)
	if err == nil {
		return nil
	}
	current := c.method
	c.method = method
	if err = c.fail(ch, err); err == nil {
		c.method = current
	}
	return err
}
