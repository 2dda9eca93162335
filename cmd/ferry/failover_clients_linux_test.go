package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// clientTimeout is how long a client waits for an answer before it tries another replica. A slow machine only makes it do so more often.
	clientTimeout = 1500 * time.Millisecond
	// historyPace keeps the histories short, since checking one takes memory in the square of its length.
	historyPace = 100 * time.Millisecond
)

// session is one connection. It is closed if its client does not call alive for a while.
type session struct {
	*amqp.Channel
	alive func()
}

// reconnect runs work on one connection after another, to any of the addresses, until ctx ends or the work is done.
func reconnect(ctx context.Context, addresses []string, work func(session) error) {
	attempt := func(address string) error {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer socket.Close()
		timeout := time.AfterFunc(clientTimeout, func() { socket.Close() })
		defer timeout.Stop()
		connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Locale: "en_US"})
		if err != nil {
			return err
		}
		channel, err := connection.Channel()
		if err != nil {
			return err
		}
		return work(session{channel, func() { timeout.Reset(clientTimeout) }})
	}
	for turn := rand.IntN(len(addresses)); ctx.Err() == nil && attempt(addresses[turn%len(addresses)]) != nil; turn++ {
		time.Sleep(20 * time.Millisecond)
	}
}

func (s session) send(exchange, key, body string) (*amqp.DeferredConfirmation, error) {
	return s.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)})
}

var errUnconfirmed = errors.New("a message was not confirmed")

// numberedFlow is the messages of one publisher. One in doubt is not sent again.
type numberedFlow struct {
	exchange  string
	confirmed []bool // by number
	progress  atomic.Int64
}

// publishBurst fails unless all of it is confirmed.
func (f *numberedFlow) publishBurst(s session, count int) (err error) {
	var pending []*amqp.DeferredConfirmation
	for s.alive(); err == nil && len(pending) < count; {
		var confirm *amqp.DeferredConfirmation
		confirm, err = s.send(f.exchange, "", numberedBody(len(f.confirmed)+len(pending)))
		pending = append(pending, confirm)
	}
	for _, confirm := range pending {
		confirmed := confirm != nil && confirm.Wait()
		if f.confirmed = append(f.confirmed, confirmed); !confirmed {
			err = errUnconfirmed
		}
	}
	if err == nil {
		f.progress.Add(1)
	}
	return err
}

// publish sends up to a thousand messages a second until stop ends, and then one last that is confirmed.
func (f *numberedFlow) publish(ctx, stop context.Context, addresses []string) {
	pace := time.Tick(10 * time.Millisecond)
	reconnect(ctx, addresses, func(s session) error {
		err := s.Confirm(false)
		for ; err == nil && stop.Err() == nil; <-pace {
			err = f.publishBurst(s, 10)
		}
		if err != nil {
			return err
		}
		return f.publishBurst(s, 1)
	})
}

// reader records what a queue delivers.
type reader struct {
	mu       sync.Mutex
	arrivals []arrival
}

func (r *reader) note(delivery amqp.Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals = append(r.arrivals, arrivalOf(delivery))
}

func (r *reader) consume(ctx context.Context, addresses []string, queue string) {
	reconnect(ctx, addresses, func(s session) error {
		if err := s.Qos(500, 0, false); err != nil {
			return err
		}
		// Being exclusive, it gets nothing until the broker has taken back what its last connection held.
		deliveries, err := s.Consume(queue, "", false, true, false, false, nil)
		if err != nil {
			return err
		}
		for delivery := range deliveries {
			s.alive()
			r.note(delivery)
			_ = delivery.Ack(false) // it fails only when the connection has ended
		}
		return amqp.ErrClosed
	})
}

// upTo returns the arrivals, once the message of that number is the last among them.
func (r *reader) upTo(number int) []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.arrivals) == 0 || r.arrivals[len(r.arrivals)-1].number != number {
		return nil
	}
	return r.arrivals
}

// queueClients enqueue with confirms, and dequeue in transactions.
type queueClients struct {
	history
	values atomic.Int64
	taken  sync.Map
}

// enqueueOne returns the value, which is in the queue unless there is an error.
func (q *queueClients) enqueueOne(s session) (int, error) {
	value := int(q.values.Add(1))
	s.alive()
	return value, q.record(enqueue, value, func() error {
		if confirm, err := s.send("", "fifo", strconv.Itoa(value)); err != nil || !confirm.Wait() {
			return errUnconfirmed
		}
		return nil
	})
}

// enqueue waits for each value to be taken before it sends the next, since the check is slow on a long queue. It ends on one that was taken.
func (q *queueClients) enqueue(ctx, stop context.Context, addresses []string) {
	reconnect(ctx, addresses, func(s session) error {
		err := s.Confirm(false)
		for err == nil {
			var value int
			value, err = q.enqueueOne(s)
			for taken := false; err == nil && !taken && ctx.Err() == nil; _, taken = q.taken.Load(value) {
				s.alive()
				time.Sleep(rand.N(2 * historyPace))
			}
			if stop.Err() != nil {
				break
			}
		}
		return err
	})
}

func (q *queueClients) dequeue(ctx context.Context, addresses []string) {
	reconnect(ctx, addresses, func(s session) error {
		if err := errors.Join(s.Qos(1, 0, false), s.Tx()); err != nil {
			return err
		}
		deliveries, err := s.Consume("fifo", "", false, true, false, false, nil)
		if err != nil {
			return err
		}
		for delivery := range deliveries {
			s.alive()
			value, _ := strconv.Atoi(string(delivery.Body))
			err = q.record(dequeue, value, func() error { return errors.Join(delivery.Ack(false), s.TxCommit()) })
			q.taken.Store(value, true)
			if err != nil {
				return err
			}
		}
		return amqp.ErrClosed
	})
}

// incrementToken keeps a counter as the only message of a queue. One transaction takes it and puts back the next number.
// It ends on an increment that was committed after stop.
func incrementToken(ctx, stop context.Context, addresses []string, h *history) {
	reconnect(ctx, addresses, func(s session) error {
		err := s.Tx()
		for ; err == nil && ctx.Err() == nil; time.Sleep(rand.N(2 * historyPace)) {
			s.alive()
			var token amqp.Delivery
			var free bool
			if token, free, err = s.Get("counter", false); !free {
				continue
			}
			value, _ := strconv.Atoi(string(token.Body))
			err = h.record(increment, value, func() error {
				_, err := s.send("", "counter", strconv.Itoa(value+1))
				return errors.Join(err, token.Ack(false), s.TxCommit())
			})
			if stop.Err() != nil {
				break
			}
		}
		return err
	})
}
