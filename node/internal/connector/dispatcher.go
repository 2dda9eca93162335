package connector

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology"
)

// sender is the outbound driver of one protocol.
type sender interface {
	// send makes one attempt at the first of some messages, and at any number of those behind it. It marks
	// those that it has finished with. If it marks none, it must say why, with no secret in the text.
	send(ctx context.Context, held []*parcel) error
}

// parcel is a message that the dispatcher holds from the staging queue.
type parcel struct {
	broker.Event
	finished bool
	refusal  string // why a finished one is to be parked
	company  int    // how many went in the request that this one led, if a sender must repeat just that
}

func (p *parcel) refuse(reason string) { p.finished, p.refusal = true, reason }

// id is the same at every attempt, and after a restart or a failover. The time and the content
// tell apart messages that get one position, as they can once a site has been wiped or restored.
func (p *parcel) id(end *topology.OutsideEnd) string {
	sum := sha256.New()
	sum.Write(binary.AppendVarint(binary.AppendUvarint(message.AppendNames(nil, end.Sender, end.Staging), p.Position), p.Born.Milliseconds()))
	sum.Write(message.AppendNames(nil, p.Message.Key))
	sum.Write(p.Message.Body)
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// disconnection is a sender's error that ends its connection. With no cause, the pump connects again at once.
type disconnection struct{ cause error }

func (*disconnection) Error() string { return "the connection has ended" }

// postponement is a sender's error after which nothing at all may be sent for a while.
type postponement struct {
	error
	delay time.Duration
}

// ordering says which messages must go one after another.
type ordering struct {
	lineOf      func(routingKey string) string
	concurrency int // how many lines may be sending at once
}

var inOneLine = ordering{lineOf: func(string) string { return "" }, concurrency: 1}

// line is the held messages that keep their order among themselves.
type line struct {
	name     string
	held     []*parcel
	failures int // in a row
	retryAt  time.Time
}

// attempt is what one call of a sender came to.
type attempt struct {
	line  *line
	tried int // the sender was shown this many
	err   error
}

// dispatcher empties a staging queue through a sender. It acknowledges a message only once that is delivered or parked.
type dispatcher struct {
	ordering
	pump    *pump
	sender  sender
	session *broker.Channel

	lines     map[string]*line
	waiting   []*line // those that have messages and are not sending, the longest waiting first
	sending   int
	failing   int // lines whose last attempt failed
	heldBytes int
	attempts  chan attempt

	postponedTo time.Time
	// nextRetry holds back every line that has failed, so that many keys do not each hammer an endpoint that is down.
	nextRetry time.Time
}

// dispatch sends until the context or the sender's connection ends.
func (p *pump) dispatch(ctx context.Context, s sender, order ordering) error {
	client, err := p.Broker.Connect(broker.DefaultVhost)
	if err != nil {
		return err
	}
	defer client.Close()
	d := &dispatcher{ordering: order, pump: p, sender: s, session: client.NewChannel(0), lines: map[string]*line{}, attempts: make(chan attempt)}
	if err := d.consume(client); err != nil {
		return err
	}
	p.health.connected()

	sending, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	err = d.run(ctx, sending, client)
	// Answers that are on their way may land, so that a restart repeats nothing.
	defer time.AfterFunc(closingGrace, abort).Stop()
	for d.sending > 0 {
		last := <-d.attempts
		d.sending--
		_ = d.settle(last) // what is not acknowledged is sent again
		if ended, ok := errors.AsType[*disconnection](last.err); ok {
			err = ended
		}
	}
	if ended, ok := errors.AsType[*disconnection](err); ok {
		if err = ended.cause; err == nil {
			p.health.working()
		}
	}
	return err
}

func (d *dispatcher) consume(client *broker.Client) error {
	d.session.SetPrefetch(windowMessages, false)
	consumer := broker.ConsumerSpec{Queue: d.pump.end.Staging, Tag: "shovel", Exclusive: true}
	err := d.session.Consume(consumer)
	if refusal, ok := errors.AsType[*errs.Error](err); ok && refusal.Kind == errs.NotFound {
		// A client has deleted it. It comes back as the topology has it.
		if _, err = client.DeclareQueue(routing.QueueSpec{Name: consumer.Queue, Durable: true}, false); err == nil {
			err = d.session.Consume(consumer)
		}
	}
	return err
}

func (d *dispatcher) run(ctx, sending context.Context, client *broker.Client) (err error) {
	for err == nil && ctx.Err() == nil {
		var due, recovery <-chan time.Time
		if at := d.start(sending); !at.IsZero() {
			due = time.After(time.Until(at))
		}
		if len(d.lines) == 0 {
			recovery = d.pump.recovery()
		}
		var ready <-chan struct{}
		if d.heldBytes < windowBytes { // the broker bounds the bytes of what one Take gives
			ready = client.Ready()
		}
		select {
		case <-ready:
			err = d.hold(client.Take(nil))
		case ended := <-d.attempts:
			err = d.conclude(ended)
		case <-recovery:
			d.pump.health.working()
		case <-due:
		case <-ctx.Done():
		}
	}
	return cmp.Or(err, ctx.Err())
}

func (d *dispatcher) hold(events []broker.Event) error {
	for _, event := range events {
		switch event.Kind {
		case broker.Cancelled:
			return fmt.Errorf("a client deleted queue %q here", d.pump.end.Staging)
		case broker.Delivered:
			name := d.lineOf(event.Message.Key)
			l := d.lines[name]
			if l == nil {
				l = &line{name: name}
				d.lines[name], d.waiting = l, append(d.waiting, l)
			}
			l.held = append(l.held, &parcel{Event: event})
			d.heldBytes += sizeOf(&event.Message)
		}
	}
	return nil
}

// start begins every attempt that may begin now. It returns when the next may, if that is only a matter of time.
func (d *dispatcher) start(ctx context.Context) (next time.Time) {
	now := time.Now()
	for i := 0; i < len(d.waiting) && d.sending < d.concurrency; {
		l, at := d.waiting[i], d.postponedTo
		if l.failures > 0 {
			at = latest(at, latest(l.retryAt, d.nextRetry))
		}
		if at.After(now) {
			if i++; next.IsZero() || at.Before(next) {
				next = at
			}
			continue
		}
		d.waiting = slices.Delete(d.waiting, i, i+1)
		d.sending++
		held := slices.Clip(l.held)
		go func() { d.attempts <- attempt{l, len(held), d.sender.send(ctx, held)} }()
	}
	return next
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// conclude settles an attempt, and decides when its line goes on. An error ends the connection.
func (d *dispatcher) conclude(a attempt) error {
	d.sending--
	l, unsettled := a.line, d.settle(a)
	if ended, ok := errors.AsType[*disconnection](a.err); ok {
		return &disconnection{cmp.Or(ended.cause, unsettled)}
	}
	if l.failures > 0 {
		d.failing--
	}
	if err := cmp.Or(a.err, unsettled); err != nil && len(l.held) > 0 {
		d.pump.health.failed(err)
		l.failures, d.failing = l.failures+1, d.failing+1
		l.retryAt = time.Now().Add(pauseAfter(l.failures))
		d.nextRetry = l.retryAt
		if asked, ok := errors.AsType[*postponement](err); ok {
			d.postponedTo = latest(d.postponedTo, time.Now().Add(asked.delay))
		}
	} else if l.failures, d.nextRetry = 0, (time.Time{}); d.failing == 0 {
		d.pump.health.working()
	}
	if len(l.held) == 0 {
		delete(d.lines, l.name)
	} else {
		d.waiting = append(d.waiting, l)
	}
	return nil
}

// settle parks what was refused, and acknowledges what is finished. A message that finds no room to be parked is tried again.
func (d *dispatcher) settle(a attempt) (err error) {
	var acks []broker.Settlement
	for _, each := range a.line.held[:a.tried] {
		if each.refusal != "" && !d.pump.park(d.pump.end.Lane, each.refusal, each.Message) {
			err = fmt.Errorf("there is no room to park a message: %s", each.refusal)
			each.finished, each.refusal = false, ""
		}
		if each.finished {
			acks = append(acks, broker.Settlement{Tag: each.Tag})
			d.heldBytes -= sizeOf(&each.Message)
		}
	}
	if len(acks) == 0 {
		return err
	}
	a.line.held = slices.DeleteFunc(a.line.held, func(each *parcel) bool { return each.finished })
	return cmp.Or(d.session.Settle(acks...), err)
}
