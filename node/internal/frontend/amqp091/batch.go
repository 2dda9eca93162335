package amqp091

import (
	"cmp"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/scratch"
)

// maxBatch bounds how long one client holds the broker at a time.
const maxBatch = 1024

// batch is a run of publishes, or of settlements, from one channel, which go
// to the broker in one call. It may point into the input buffer, so it is flushed
// before the next read, and before any other method so that order is kept.
type batch struct {
	channel      *channel
	method       wire.ID
	publications []broker.Publication
	settlements  []broker.Settlement
	assembled    [][]byte // those of the bodies that are scratch buffers
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// batchFor returns a batch with room for c.method on a channel. It returns nil
// if the channel is closing, perhaps because of the batch before.
func (c *connection) batchFor(ch *channel) (*batch, error) {
	if b := c.batch; b != nil && b.channel == ch && b.method == c.method && len(b.publications)+len(b.settlements) < maxBatch {
		return b, nil
	}
	if err := c.submit(); err != nil || ch.inBroker == nil {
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
		if body := ch.incoming.assembled; body != nil {
			b.assembled = append(b.assembled, body)
		}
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

// flush returns once the broker has all that was read. An error that it returns ends the connection.
func (c *connection) flush() error {
	err := cmp.Or(c.submit(), c.awaitBlocked())
	c.releaseMemory()
	return err
}

// submit hands the current batch to the broker. Unlike flush, it may return while publishes still wait for room.
func (c *connection) submit() error {
	defer c.releaseMemory()
	b := c.batch
	if c.batch = nil; b == nil {
		return nil
	}
	return c.dispatch(b)
}

// releaseMemory gives back what was reserved for finished messages, unless blocked publishes still hold them.
func (c *connection) releaseMemory() {
	if c.blocked.first == nil {
		c.client.Release(c.unreleasedBytes)
		c.unreleasedBytes = 0
	}
}

// dispatch calls the broker with a batch. The reader goes on past a blocked publish only if the
// channel has confirms and the connection consumes, because then its acks may be what makes room.
func (c *connection) dispatch(b *batch) error {
	switch ch := b.channel; {
	case ch.inBroker == nil: // a blocked batch before it has failed
		return nil
	case b.method != wire.IDBasicPublish:
		return c.finishBatch(b, ch.inBroker.Settle(b.settlements...))
	case ch.confirms && c.consumes:
		return c.publishOrWait(b)
	default:
		if err := c.awaitBlocked(); err != nil || ch.inBroker == nil {
			return err
		}
		_, err := ch.inBroker.Publish(c.ctx, b.publications, broker.PublishOptions{})
		return c.finishBatch(b, err)
	}
}

// finishBatch deals with what the broker has said to a batch.
func (c *connection) finishBatch(b *batch, err error) error {
	ch, method := b.channel, b.method
	for _, body := range b.assembled {
		scratch.Put(body)
	}
	clear(b.assembled)
	clear(b.publications)
	*b = batch{publications: b.publications[:0], settlements: b.settlements[:0], assembled: b.assembled[:0]}
	batches.Put(b)
	if err == nil {
		return nil
	}
	// The reader may have moved on to another method, but the error must name the batch's.
	current := c.method
	c.method = method
	if err = c.fail(ch, err); err == nil {
		c.method = current
	}
	return err
}
