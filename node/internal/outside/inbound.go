package outside

import (
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// inbound takes an outside queue's messages over one connection. It is subscribed only while it can
// store what comes, so the outside broker never waits for it and has no cause to deliver anything twice.
type inbound struct {
	*pump
	link   *link
	intake *intake
	cursor *cursor // nil once the source has proved not to be a stream
}

// bringIn serves one subscription after another, until the link ends.
func (p *pump) bringIn(l *link, client *broker.Client) (err error) {
	in := &inbound{pump: p, link: l, cursor: &cursor{warn: p.health.logger.Warn}}
	if in.intake, err = newIntake(client); err != nil {
		return err
	}
	p.Store.Update(func(tx *store.Tx) {
		value, _ := tx.Get(positionKey(p.end))
		in.cursor.position = decodePosition(value)
	})
	if p.end.Exchange != "" {
		if err := p.bindOwnQueue(l, p.end); err != nil {
			return err
		}
	}
	for err == nil {
		l.setUp.Stop()
		if err = in.awaitRoom(); err == nil {
			l.setUp.Reset(setUpLimit)
			err = in.receive()
		}
	}
	if ends, abandoned := p.abandons(); abandoned {
		p.tidied = p.removeOwnQueue(l, ends) == nil
	}
	return err
}

// awaitRoom waits until the overflow is empty, and could take the next message if the lane did not.
func (in *inbound) awaitRoom() error {
	ctx := in.link.ctx
	if emptied := in.overflow.pending(in.end.Lane); emptied != nil {
		in.health.connected()
		await(in.pump, in.link, emptied)
	}
	defer in.health.setBlocked("")
	for ctx.Err() == nil && in.overflow.roomBytes() <= in.neededBytes {
		in.health.setBlocked(fmt.Sprintf("the next message needs more than %d bytes free on this site's disk, and within its limit on that", in.neededBytes))
		sleep(ctx, roomPoll)
	}
	return ctx.Err()
}

// receive serves one subscription. It returns nil if that was ended on purpose.
func (in *inbound) receive() error {
	s, err := in.subscribe()
	if err != nil {
		return err
	}
	in.link.setUp.Stop()
	in.health.connected()
	if err = s.serve(); err != nil {
		in.window.failed()
	}
	return err
}

// subscribe first asks as if the source were a stream. AMQP has no way to ask for a queue's type, but other queues refuse an offset.
func (in *inbound) subscribe() (*subscription, error) {
	prefetch := in.window.size(in.overflow.roomBytes())
	if in.cursor != nil {
		lookAhead := prefetch
		if in.cursor.peeking() {
			lookAhead = 1
		}
		s, err := newSubscription(in, lookAhead, amqp.Table{offsetHeader: in.cursor.start()})
		if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Code != amqp.PreconditionFailed || !strings.Contains(refusal.Reason, offsetHeader) {
			return s, err
		}
		in.cursor = nil
	}
	return newSubscription(in, prefetch, nil)
}

// sync makes an optional change, and waits until it and all before it are on disk.
func (p *pump) sync(change func(tx *store.Tx)) error {
	synced := make(chan struct{})
	p.Store.Update(func(tx *store.Tx) {
		if change != nil {
			change(tx)
		}
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	select {
	case <-synced:
		return nil
	case <-p.Store.Failed():
		return fmt.Errorf("the store has failed: %w", p.Store.Health().Err)
	}
}
