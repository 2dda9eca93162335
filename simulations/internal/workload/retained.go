package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// newValue records a value as sent now, and numbers its body so that no other has the same.
func newValue(j *journal.Journal, v journal.Value) *journal.Value {
	j.Write(func(now time.Duration) {
		if v.Sent, v.Confirmed = now, journal.Never; v.Body != "" {
			v.Body = fmt.Sprintf("%s %d", v.Body, len(j.Values))
		}
		j.Values = append(j.Values, &v)
	})
	return &v
}

// Retain sets and clears values, one at a time, until its window closes or the time is up.
func Retain(ctx context.Context, spec scenario.Retainer, until time.Duration, random *rand.Rand, dial Dial, j *journal.Journal) {
	ctx, cancel := context.WithTimeout(ctx, min(spec.End(), until)-j.Now())
	defer cancel()
	pause := func() time.Duration { return time.Duration(random.Int64N(2 * int64(spec.Interval))) }
	reconnect(ctx, spec.Start-j.Now(), dial, spec.Keys[0].Vhost, func(c *client) {
		if c.channel.Confirm(false) != nil {
			return
		}
		confirms := c.channel.NotifyPublish(make(chan amqp.Confirmation, 1))
		for bubble.Sleep(ctx, pause()) && !c.connection.IsClosed() {
			next := journal.Value{Publish: spec.Keys[random.IntN(len(spec.Keys))]}
			message := amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{"x-ferry-retain": true}}
			if random.Float64() >= spec.Clears {
				next.Body, next.TTL = "value", spec.TTL
			}
			if next.TTL > 0 {
				message.Expiration = strconv.FormatInt(next.TTL.Milliseconds(), 10)
			}
			value := newValue(j, next)
			message.Body = []byte(value.Body)
			if c.channel.Publish(value.Publish.Exchange, value.Publish.Key, false, false, message) != nil {
				return
			}
			if confirm := <-confirms; confirm.Ack {
				j.Write(func(now time.Duration) { value.Confirmed = now })
			}
		}
	})
}

// Watcher is a live subscriber to some keys' retained values.
type Watcher struct {
	Exchange oracle.Place
	Keys     []string
	Dial     Dial
	Journal  *journal.Journal

	mu   sync.Mutex
	last map[string]string // on this connection
}

// Last returns what it last heard of a key.
func (w *Watcher) Last(key string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last[key]
}

// Run subscribes until ctx ends, and starts afresh on each connection.
func (w *Watcher) Run(ctx context.Context) {
	reconnect(ctx, 0, w.Dial, w.Exchange.Vhost, func(c *client) {
		w.mu.Lock()
		w.last = map[string]string{}
		w.mu.Unlock()
		deliveries, err := w.subscribe(c.channel)
		if err != nil {
			return
		}
		defer context.AfterFunc(ctx, c.sever)()
		for delivery := range deliveries {
			if delivery.MessageId == "" { // the others are publishers' messages, which are not retained
				w.hear(delivery.RoutingKey, string(delivery.Body))
			}
		}
	})
}

func (w *Watcher) subscribe(channel *amqp.Channel) (<-chan amqp.Delivery, error) {
	queue, err := channel.QueueDeclare("", false, true, true, false, nil)
	for _, key := range w.Keys {
		if err == nil {
			err = channel.QueueBind(queue.Name, key, w.Exchange.Name, false, amqp.Table{"x-ferry-retained": true})
		}
	}
	if err != nil {
		return nil, err
	}
	return channel.Consume(queue.Name, "", true, false, false, false, nil)
}

func (w *Watcher) hear(key, body string) {
	w.mu.Lock()
	w.last[key] = body
	w.mu.Unlock()
	w.Journal.Write(func(now time.Duration) {
		w.Journal.Heard = append(w.Journal.Heard, journal.Heard{Site: w.Exchange.Site, Body: body, At: now})
	})
}
