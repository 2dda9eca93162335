package workload

import (
	"context"
	"hash/crc32"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/store/backoff"
)

const (
	fastPrefetch      = 64
	slowPrefetch      = 4
	longestRetryDelay = 30 * time.Second
)

// Consumer takes messages from one queue and acknowledges each.
type Consumer struct {
	scenario.Consumer
	ID      int
	Readout bool // it empties the queue after the run
	Dial    Dial
	Journal *journal.Journal

	mu      sync.Mutex
	stops   int
	resumed chan struct{} // closed when the last stop ends
	current *client
}

// Run consumes during the window or until ctx ends, and reconnects as needed.
func (c *Consumer) Run(ctx context.Context) {
	if c.For < scenario.Forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.End()-c.Journal.Now())
		defer cancel()
	}
	for delay := c.Start - c.Journal.Now(); bubble.Sleep(ctx, delay); {
		c.mu.Lock()
		resumed := c.resumed
		c.mu.Unlock()
		if resumed != nil {
			select {
			case <-resumed:
			case <-ctx.Done():
			}
		}
		if c.session(ctx) {
			delay = retryDelay
		} else {
			delay = backoff.Policy{First: retryDelay, Max: longestRetryDelay}.Next(delay)
		}
	}
}

// Stop kills the consumer's connection and keeps it away until resume is called.
func (c *Consumer) Stop() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stops++; c.stops == 1 {
		c.resumed = make(chan struct{})
	}
	if c.current != nil {
		c.current.sever()
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.stops--; c.stops == 0 {
			close(c.resumed)
		}
	}
}

// adopt makes a connection the one that Stop kills, unless the consumer is stopped already.
func (c *Consumer) adopt(connection *client) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = connection
	return c.stops == 0
}

// session consumes on one connection, and reports whether the queue was there.
func (c *Consumer) session(ctx context.Context) bool {
	if c.AMQP10 {
		return c.sessionOverAMQP10(ctx)
	}
	connection, err := open(ctx, c.Dial, c.Queue.Vhost)
	if err != nil {
		return true
	}
	defer connection.abort()
	if !c.adopt(connection) || connection.channel.Qos(c.prefetch(), 0, false) != nil {
		return true
	}
	if c.Joins != nil {
		if err := connection.join(c.Joins); err != nil {
			return !isRefusal(err)
		}
	}
	arguments, err := c.prepare(connection.channel)
	if err != nil {
		return !isRefusal(err)
	}
	deliveries, err := connection.channel.Consume(c.Queue.Name, "", false, false, false, false, arguments)
	if err != nil {
		return !isRefusal(err)
	}
	arrival := c.connected()
	defer c.attend(arrival)()
	if c.take(ctx, connection, deliveries, arrival); !connection.close() {
		c.Journal.Write(func(now time.Duration) { c.Journal.Broken[arrival.Connection] = now })
	}
	for range deliveries {
		// The client library's goroutine ends only once it has handed over what it prefetched.
	}
	return true
}

func (c *Consumer) prefetch() int {
	if c.Interval > 0 {
		return slowPrefetch
	}
	return fastPrefetch
}

// connected numbers a new connection, and returns what all its arrivals have in common.
func (c *Consumer) connected() journal.Arrival {
	arrival := journal.Arrival{Consumer: c.ID, Place: c.Queue, Readout: c.Readout}
	arrival.Prompt = !c.Readout && c.Interval == 0 && c.Start == 0 && c.For >= scenario.Forever && c.Reject == nil && c.Requeue == nil
	c.Journal.Write(func(time.Duration) {
		c.Journal.Connections++
		arrival.Connection = c.Journal.Connections
	})
	return arrival
}

func (c *Consumer) take(ctx context.Context, connection *client, deliveries <-chan amqp.Delivery, arrival journal.Arrival) {
	for {
		select {
		case <-ctx.Done():
			return
		case delivery, open := <-deliveries:
			if !open {
				return
			}
			if c.refuses(&delivery) {
				if c.nack(ctx, delivery, arrival) != nil || connection.connection.IsClosed() {
					return
				}
				continue
			}
			if !c.isReread(&delivery) {
				c.record(delivery, arrival, func(a journal.Arrival) { c.Journal.Arrivals = append(c.Journal.Arrivals, a) })
				bubble.Sleep(ctx, c.Interval)
			}
			if delivery.Ack(false) != nil || connection.connection.IsClosed() {
				return
			}
		}
	}
}

func (c *Consumer) record(delivery amqp.Delivery, arrival journal.Arrival, keep func(journal.Arrival)) {
	arrival.Checksum, arrival.Redelivered = crc32.ChecksumIEEE(delivery.Body), delivery.Redelivered
	c.Journal.Write(func(now time.Duration) {
		c.Journal.Identify(&arrival, delivery.MessageId)
		arrival.At = now
		keep(arrival)
	})
}
