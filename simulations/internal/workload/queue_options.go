package workload

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

const offsetHeader = "x-stream-offset"

// prepare does what a client of this kind of queue would, and returns the arguments to consume it with.
func (c *Consumer) prepare(channel *amqp.Channel) (arguments amqp.Table, err error) {
	var options oracle.QueueOptions
	c.Journal.Write(func(time.Duration) { options = c.Journal.Options(c.Queue) })
	if !c.Readout && (options.AutoDelete || options.Expires > 0) {
		_, err = channel.QueueDeclare(c.Queue.Name, true, options.AutoDelete, false, false, nil)
	}
	if options.Stream {
		// A remembered offset would be wrong once the site has been wiped or restored.
		arguments = amqp.Table{offsetHeader: "first"}
	}
	return arguments, err
}

// attend notes a session in the journal, until leave is called.
func (c *Consumer) attend(arrival journal.Arrival) (leave func()) {
	var index int
	c.Journal.Write(func(now time.Duration) {
		index = len(c.Journal.Sessions)
		c.Journal.Sessions = append(c.Journal.Sessions, journal.Session{
			Span:  journal.Span{Site: c.Queue.Site, From: now, To: journal.Never},
			Queue: c.Queue, Connection: arrival.Connection, Prompt: arrival.Prompt, Readout: c.Readout,
		})
	})
	return func() { c.Journal.Write(func(now time.Duration) { c.Journal.Sessions[index].To = now }) }
}

// isReread reports whether a delivery is an entry of a stream that has been read before.
func (c *Consumer) isReread(delivery *amqp.Delivery) (again bool) {
	offset, hasOffset := delivery.Headers[offsetHeader].(int64)
	if !hasOffset {
		return false
	}
	entry := journal.StreamEntry{Stream: c.Queue, Offset: offset, MessageID: delivery.MessageId}
	c.Journal.Write(func(time.Duration) { again, c.Journal.StreamsRead[entry] = c.Journal.StreamsRead[entry], true })
	return again
}
