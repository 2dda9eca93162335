package connector

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/props"
)

// stallAfter is how long confirms may take before status says so. The pump goes on waiting.
const stallAfter = 15 * time.Second

const largeBytes = 1 << 20

var errRefused = errors.New("it refused a message, as when a queue there is full")

// publication is a held message on its way to an AMQP broker.
type publication struct {
	*parcel
	publishing amqp.Publishing
	echo       bool
	unfit      error // why the outside broker can never take it

	confirm  *amqp.DeferredConfirmation // nil unless this attempt has sent it
	returned bool
}

func (each *publication) sendable() bool { return !each.echo && each.unfit == nil }

// amqpSender publishes to an outside broker over one connection.
type amqpSender struct {
	*pump
	remote  *remote
	returns <-chan amqp.Return
}

func (p *pump) runOutbound(l *remote) error {
	if err := l.exists(p.end.Queue, p.end.Exchange); err != nil {
		return err
	}
	if err := l.channel.Confirm(false); err != nil {
		return err
	}
	// The library drops a return that finds no room.
	returns := l.channel.NotifyReturn(make(chan amqp.Return, windowMessages))
	l.setUp.Stop()
	return p.dispatch(l.ctx, &amqpSender{p, l, returns}, inOneLine)
}

func (s *amqpSender) send(_ context.Context, held []*parcel) error {
	l, batch := s.remote, s.pack(s.nextBatch(held))
	s.publish(l, batch, s.returns)
	if len(batch) == 1 && batch[0].sendable() && batch[0].confirm == nil {
		batch[0].unfit = s.poisonCause(l, &batch[0])
	}
	done, refusal := s.judge(batch)
	if done > 0 {
		s.suspect = suspect{}
	}
	s.sendSingly = max(s.sendSingly-done, 0)
	switch closed := l.ctx.Err() != nil || l.channel.IsClosed(); {
	case closed && refusal == nil && batch[0].unfit != nil:
		s.sendSingly = windowMessages
		return &disconnection{}
	case closed:
		if tolerated(l.refusal()) > 0 {
			s.sendSingly = windowMessages
		}
		return &disconnection{amqp.ErrClosed}
	case refusal != nil:
		s.sendSingly = windowMessages
	}
	return refusal
}

// nextBatch sends a large message alone. If it is over the outside broker's limit, the confirms of others would be lost with the channel.
func (p *pump) nextBatch(held []*parcel) []*parcel {
	if p.sendSingly > 0 {
		return held[:1]
	}
	if at := slices.IndexFunc(held, func(each *parcel) bool { return len(each.Message.Body) > largeBytes }); at >= 0 {
		return held[:max(at, 1)]
	}
	return held
}

func (s *amqpSender) pack(held []*parcel) []publication {
	batch := make([]publication, len(held))
	for i, each := range held {
		next := &batch[i]
		next.parcel = each
		next.publishing, next.echo, next.unfit = s.toOutside(each.Event, s.remote.login.user, s.remote.connection.Config.FrameSize)
	}
	return batch
}

// publish sends a batch, and waits until the outside broker has answered or the connection has ended.
func (p *pump) publish(l *remote, batch []publication, returns <-chan amqp.Return) {
	reported := make(chan struct{})
	stall := time.AfterFunc(stallAfter, func() {
		p.health.failed(fmt.Errorf("it has confirmed nothing for %v", stallAfter))
		close(reported)
	})
	for i := range batch {
		each := &batch[i]
		each.confirm, each.returned = nil, false
		if each.sendable() && l.ctx.Err() == nil {
			var err error
			if each.confirm, err = l.channel.PublishWithDeferredConfirm(p.end.Exchange, p.keyOf(each), true, false, each.publishing); err != nil && !l.channel.IsClosed() {
				l.fail(err)
			}
		}
	}
	for _, each := range batch {
		if each.confirm != nil {
			select {
			case <-each.confirm.Done():
			case <-l.socket.gone:
			}
		}
	}
	if !stall.Stop() {
		<-reported
	}
	// A return comes before its confirm. What was confirmed later than this is judged unconfirmed,
	// since its return might be missed.
	for i := range batch {
		if each := &batch[i]; each.confirm != nil && !each.confirm.Acked() {
			each.confirm = nil
		}
	}
	for range len(returns) {
		p.markReturned(batch, <-returns)
	}
}

func (p *pump) keyOf(each *publication) string {
	if p.end.Queue != "" {
		return p.end.Queue
	}
	return each.Message.Key
}

// markReturned finds the message that a return, which carries no number, stands for. Where the
// outside broker has altered its headers, every likely one is marked: a repeat is better than a loss.
func (p *pump) markReturned(batch []publication, returned amqp.Return) {
	encoded, body, _ := splitContent(returned.Body) // what cannot be read matches nothing
	properties, _ := props.Decode(encoded)
	back := publishingOf(&properties, body)
	var likely []*publication
	for i := range batch {
		each := &batch[i]
		if !each.sendable() || p.keyOf(each) != returned.RoutingKey || each.publishing.MessageId != back.MessageId || !bytes.Equal(each.Message.Body, body) {
			continue
		}
		if !each.returned && reflect.DeepEqual(withoutBody(each.publishing), withoutBody(back)) {
			each.returned = true
			return
		}
		likely = append(likely, each)
	}
	for _, each := range likely {
		each.returned = true
	}
	for i := 0; len(likely) == 0 && i < len(batch); i++ {
		batch[i].returned = true
	}
}

func withoutBody(publishing amqp.Publishing) amqp.Publishing {
	publishing.Body = nil
	return publishing
}

// judge counts the messages at the head of a batch that are done, and says what stopped the next.
// That one and all behind it are sent again, so the last copies are in order.
func (p *pump) judge(batch []publication) (done int, refusal error) {
	for i, each := range batch {
		switch {
		case each.unfit != nil && !each.echo:
			each.refuse(fmt.Sprintf("%s cannot take it: %s", p.end.Broker, each.unfit))
		case each.echo || each.confirm != nil && !each.returned:
			each.finished = true
		case each.confirm == nil:
			return i, errRefused
		case p.end.Queue != "":
			return i, fmt.Errorf("it has no queue %q", p.end.Queue)
		default: // waiting for a binding would hold up every other key
			each.refuse(fmt.Sprintf("no binding of exchange %q on %s matches", p.end.Exchange, p.end.Broker))
		}
	}
	return len(batch), nil
}
