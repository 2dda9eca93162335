package node_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// client is one connection with one channel, in confirm mode.
type client struct {
	*rabbit.Channel
	connection *rabbit.Connection
	site       *site
	t          *testing.T
}

func (s *site) connect() *client { return s.connectTo("/") }

func (s *site) connectTo(vhost string) *client {
	s.t.Helper()
	connection, err := rabbit.DialConfig("amqp://guest:guest@"+s.Status().Listeners.AMQP, rabbit.Config{Vhost: vhost})
	check(s.t, err)
	s.t.Cleanup(func() { _ = connection.CloseDeadline(time.Now().Add(time.Second)) })
	channel, err := connection.Channel()
	check(s.t, err)
	check(s.t, channel.Confirm(false))
	return &client{channel, connection, s, s.t}
}

func (c *client) offer(exchange, key string, message rabbit.Publishing) *rabbit.DeferredConfirmation {
	c.t.Helper()
	message.DeliveryMode = rabbit.Persistent
	confirmation, err := c.PublishWithDeferredConfirm(exchange, key, false, false, message)
	check(c.t, err)
	return confirmation
}

func (c *client) accepted(confirmation *rabbit.DeferredConfirmation) bool {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	ok, err := confirmation.WaitContext(ctx)
	check(c.t, err)
	return ok
}

// publish sends one message for each body, and waits until all are confirmed.
func (c *client) publish(exchange, key string, bodies ...string) {
	c.t.Helper()
	c.publishWith(exchange, key, nil, bodies...)
}

func (c *client) publishWith(exchange, key string, headers rabbit.Table, bodies ...string) {
	c.t.Helper()
	var confirmations []*rabbit.DeferredConfirmation
	for _, body := range bodies {
		confirmations = append(confirmations, c.offer(exchange, key, rabbit.Publishing{Headers: headers, Body: []byte(body)}))
	}
	for _, each := range confirmations {
		if !c.accepted(each) {
			c.t.Fatalf("a publish to %q with key %q was refused", exchange, key)
		}
	}
}

func (c *client) refused(exchange, key, body string) bool {
	c.t.Helper()
	return !c.accepted(c.offer(exchange, key, rabbit.Publishing{Body: []byte(body)}))
}

func (c *client) declare(queue string, arguments rabbit.Table) {
	c.t.Helper()
	_, err := c.QueueDeclare(queue, true, false, false, false, arguments)
	check(c.t, err)
}

func (c *client) delete(queue string) {
	c.t.Helper()
	_, err := c.QueueDelete(queue, false, false, false)
	check(c.t, err)
}

func (c *client) bind(queue, exchange, key string) {
	c.t.Helper()
	c.declare(queue, nil)
	check(c.t, c.QueueBind(queue, key, exchange, false, nil))
}

// consume starts a consumer that holds what it gets until it acknowledges.
func (c *client) consume(queue string, prefetch int) <-chan rabbit.Delivery {
	c.t.Helper()
	check(c.t, c.Qos(prefetch, 0, false))
	deliveries, err := c.Consume(queue, "", false, false, false, false, nil)
	check(c.t, err)
	return deliveries
}

func next[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value, open := <-values:
		if open {
			return value
		}
	case <-time.After(patience):
	}
	t.Fatal("nothing came")
	return value
}

// take waits for the next message of a queue, and removes it.
func (c *client) take(queue string) (delivery rabbit.Delivery) {
	c.t.Helper()
	c.site.network.until(fmt.Sprintf("%s at %s has a message", queue, c.site.name), func() (found bool) {
		var err error
		delivery, found, err = c.Get(queue, true)
		check(c.t, err)
		return found
	})
	return delivery
}

// drain takes that many messages, and checks that there are no more.
func (c *client) drain(queue string, count int) (bodies []string) {
	c.t.Helper()
	for range count {
		bodies = append(bodies, string(c.take(queue).Body))
	}
	if extra, found, err := c.Get(queue, true); found || err != nil {
		c.t.Fatalf("after %.40q, %s at %s gave %.40q, %v", bodies, queue, c.site.name, extra.Body, err)
	}
	return bodies
}

// expect checks that a queue gets exactly these messages, in order.
func (c *client) expect(queue string, want ...string) {
	c.t.Helper()
	if got := c.drain(queue, len(want)); !slices.Equal(got, want) {
		c.t.Fatalf("%s at %s gave %.40q, want %.40q", queue, c.site.name, got, want)
	}
}

func (c *client) expectSet(queue string, want ...string) {
	c.t.Helper()
	equal(c.t, queue+" at "+c.site.name, slices.Sorted(slices.Values(c.drain(queue, len(want)))), slices.Sorted(slices.Values(want)))
}

// equal compares values as they print.
func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func numbered(count int) (bodies []string) {
	for i := range count {
		bodies = append(bodies, fmt.Sprintf("%04d", i))
	}
	return bodies
}

// probe publishes until a message is put on a lane to a site, which shows that its demand has been heard.
func (c *client) probe(exchange, key, to string, headers rabbit.Table) {
	c.t.Helper()
	before := c.site.sent(to).Accepted
	c.site.network.until(c.site.name+" sends "+key+" to "+to, func() bool {
		c.publishWith(exchange, key, headers, "probe")
		return c.site.sent(to).Accepted > before
	})
}
