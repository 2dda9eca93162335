package workload

import (
	"context"
	"hash/crc32"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// reconnect runs one session after another until ctx ends.
func reconnect(ctx context.Context, wait time.Duration, dial Dial, vhost string, session func(*client)) {
	for ; bubble.Sleep(ctx, wait); wait = retryDelay {
		if c, err := open(ctx, dial, vhost); err == nil {
			session(c)
			c.abort()
		}
	}
}

// drain lets the client library's goroutine end, which it does only once it has handed over what it prefetched.
func (c *client) drain(deliveries <-chan amqp.Delivery) {
	c.sever()
	for range deliveries {
	}
}

func newBinding(j *journal.Journal, b journal.Binding) *journal.Binding {
	b.Leaving, b.Gone = journal.Never, journal.Never
	j.Write(func(time.Duration) { j.Bindings = append(j.Bindings, &b) })
	return &b
}

func noteMade(j *journal.Journal, b *journal.Binding, asked time.Duration) {
	j.Write(func(now time.Duration) { b.Asked, b.Made = append(b.Asked, asked), append(b.Made, now) })
}

func noteReceipt(j *journal.Journal, b *journal.Binding, receipt journal.Receipt, body []byte) {
	receipt.Checksum = crc32.ChecksumIEEE(body)
	j.Write(func(now time.Duration) {
		receipt.At = now
		b.Receipts = append(b.Receipts, receipt)
	})
}

type binder struct {
	scenario.Binding
	journal     *journal.Journal
	record      *journal.Binding
	connections int
}

// Bind runs a client that consumes a durable queue until ctx ends, and has it bound during its window.
// As real clients do, it says again what it wants each time that it connects.
func Bind(ctx context.Context, queue string, spec scenario.Binding, dial Dial, j *journal.Journal) {
	b := &binder{Binding: spec, journal: j, record: newBinding(j, journal.Binding{Client: queue, Exchange: spec.Exchange, Key: spec.Key})}
	reconnect(ctx, spec.Start-j.Now(), dial, spec.Exchange.Vhost, func(c *client) { b.session(ctx, c, queue) })
}

func (b *binder) session(ctx context.Context, c *client, queue string) {
	b.connections++
	if _, err := c.channel.QueueDeclare(queue, true, false, false, false, nil); err != nil {
		return
	}
	deliveries, err := c.channel.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return
	}
	defer c.drain(deliveries)
	change := time.NewTimer(0)
	defer change.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-change.C:
			if left := b.End() - b.journal.Now(); left > 0 {
				err = b.bind(c.channel, queue)
				change.Reset(b.End() - b.journal.Now())
			} else {
				err = b.unbind(c.channel, queue)
			}
		case delivery, open := <-deliveries:
			if !open {
				return
			}
			noteReceipt(b.journal, b.record, journal.Receipt{Key: delivery.RoutingKey, Connection: b.connections, Redelivered: delivery.Redelivered}, delivery.Body)
			err = delivery.Ack(false)
		}
		if err != nil {
			return
		}
	}
}

func (b *binder) bind(channel *amqp.Channel, queue string) error {
	asked := b.journal.Now()
	err := channel.QueueBind(queue, b.Key, b.Exchange.Name, false, nil)
	if err == nil {
		noteMade(b.journal, b.record, asked)
	}
	return err
}

func (b *binder) unbind(channel *amqp.Channel, queue string) error {
	b.journal.Write(func(now time.Duration) { b.record.Leaving = min(b.record.Leaving, now) })
	err := channel.QueueUnbind(queue, b.Key, b.Exchange.Name, nil)
	if err == nil {
		b.journal.Write(func(now time.Duration) { b.record.Gone = min(b.record.Gone, now) })
	}
	return err
}
