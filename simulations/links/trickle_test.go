package links

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// readings is a steady trickle of 200 B JSON messages from one site to another.
type readings struct {
	*fleet
	exchange string
	out      *amqp.Channel
	in       <-chan amqp.Delivery
	bodies   *load.Bodies
	began    time.Time

	sent, received uint64
	slowest        time.Duration
}

func (f *fleet) readings(from, to string) *readings {
	w := f.flow(from, to)
	return &readings{fleet: f, exchange: w.name, out: w.out, in: w.in, bodies: load.NewBodies(200, false), began: time.Now()}
}

// send publishes so many, and calls look after each.
func (r *readings) send(count int, gap time.Duration, look func()) {
	for range count {
		body := r.bodies.Append(nil, load.Mark{Number: r.sent, Sent: time.Since(r.began)})
		r.must(r.out.Publish(r.exchange, "sensor.reading", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}))
		r.sent++
		r.receiveFor(gap)
		look()
	}
}

func (r *readings) receiveFor(span time.Duration) {
	for over := time.After(span); ; r.received++ {
		select {
		case message := <-r.in:
			mark, _, intact := r.bodies.Read(message.Body)
			if !intact || mark.Number != r.received {
				r.Fatalf("%q came in place of message %d", message.Body, r.received)
			}
			r.slowest = max(r.slowest, time.Since(r.began)-mark.Sent)
		case <-over:
			return
		}
	}
}

// expectAllWithin waits for the rest.
func (r *readings) expectAllWithin(latency time.Duration) {
	r.Helper()
	if r.receiveFor(latency); r.received != r.sent || r.slowest > latency {
		r.Errorf("%d of %d messages came, and the slowest took %v", r.received, r.sent, r.slowest)
	}
}

func (f *fleet) carriedBytes() (total int64) {
	for _, bytes := range f.wan.Traffic() {
		total += bytes
	}
	return total
}

func (f *fleet) startOverWAN() {
	f.change(func(c *wan.Conditions) { c.RTT = 150 * time.Millisecond })
	f.start()
	time.Sleep(20 * time.Second)
}

func (f *fleet) heldMessages(at string) (messages int64) {
	for _, backlog := range f.sites[at].Status().Backlogs {
		messages += backlog.Messages
	}
	return messages
}

// The limits are a half and a quarter of what NATS takes, and all of it over TCP. Bytes in virtual time do not depend on the machine.
func TestATrickleCostsFewBytes(t *testing.T) {
	for _, test := range []struct {
		keys             string
		perSecond, limit int
		latency          time.Duration
	}{
		{"", 1, 263, time.Second},
		{"", 20, 212, time.Second},
		{"transport = 'tcp'", 1, 526, time.Second},
		{"max_delay = '5s'", 1, 131, 6 * time.Second},
		{"max_delay = '5s'", 20, 106, 6 * time.Second},
	} {
		t.Run(fmt.Sprint(test.perSecond, " a second ", test.keys), func(t *testing.T) {
			t.Parallel()
			simulate(t, pair(test.keys), func(f *fleet) {
				f.startOverWAN()
				r, gap := f.readings("edge", "hub"), time.Second/time.Duration(test.perSecond)
				r.send(10*test.perSecond, gap, func() {})
				bytes, received := f.carriedBytes(), r.received
				r.send(max(120, 20*test.perSecond), gap, func() {})
				each := int(f.carriedBytes()-bytes) / int(r.received-received)
				if t.Logf("%d bytes a message", each); each > test.limit {
					t.Errorf("the limit is %d", test.limit)
				}
				r.expectAllWithin(test.latency)
				f.within(5*time.Second, "the last receipt comes", func() bool { return f.heldMessages("edge") == 0 })
			})
		})
	}
}
