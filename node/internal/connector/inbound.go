package connector

import (
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// inbound takes an outside queue's messages over one connection. It asks for them only while it can
// store what comes, so a queue with a delivery limit never waits for it and has no cause to deliver anything twice.
type inbound struct {
	*pump
	remote *remote
	intake *intake
	cursor *cursor // nil once the source has proved not to be a stream

	asked   bool          // whether the source is a stream
	classic bool          // the source is kept anchored
	next    *subscription // made before the last one was cancelled, and not yet served
}

// runInbound serves one subscription after another, until the connection ends.
func (p *pump) runInbound(l *remote) error {
	client, err := p.Broker.Connect(broker.DefaultVhost)
	if err != nil {
		return err
	}
	defer client.Close()
	in := &inbound{pump: p, remote: l, cursor: &cursor{warn: p.health.logger.Warn}}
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
		if in.next == nil || in.next.anchor {
			err = in.awaitRoom()
		}
		if err == nil {
			l.setUp.Reset(connectTimeout)
			err = in.receive()
		}
	}
	if ends, abandoned := p.abandons(); abandoned {
		p.cleanedUp = p.removeOwnQueue(l, ends) == nil
	}
	return err
}

// awaitRoom waits until the overflow is empty, and could take the next message if the lane did not.
func (in *inbound) awaitRoom() error {
	defer in.health.setBlocked("")
	renewal := time.NewTicker(anchorLife)
	defer renewal.Stop()
	for ctx := in.remote.ctx; ctx.Err() == nil; {
		emptied := in.overflow.pending(in.end.Lane)
		var poll, recovery <-chan time.Time
		switch {
		case emptied != nil:
			in.health.connected()
			recovery = in.recovery()
		case in.overflow.roomBytes() <= in.neededBytes:
			in.health.setBlocked(fmt.Sprintf("the next message needs more than %d bytes free on this site's disk, and within its limit on that", in.neededBytes))
			poll = time.After(roomPoll)
		default:
			in.neededBytes = 0
			return nil
		}
		if err := in.anchorAtFirst(); err != nil {
			return err
		}
		select {
		case <-emptied:
		case <-poll:
		case <-recovery:
			in.health.working()
		case <-renewal.C:
			if in.classic {
				if err := in.renewAnchor(); err != nil {
					return err
				}
			}
		case <-ctx.Done():
		}
	}
	return in.remote.ctx.Err()
}

// anchorAtFirst is for a connection that must wait before it has subscribed, and so may not know its source's type.
func (in *inbound) anchorAtFirst() error {
	if in.asked || in.cursor.known {
		return nil
	}
	in.remote.setUp.Reset(connectTimeout)
	defer in.remote.setUp.Stop()
	s, err := in.subscribeToStream(1)
	switch {
	case err != nil:
		return err
	case s != nil:
		return s.channel.Close()
	case in.classic:
		return in.renewAnchor()
	}
	return nil
}

// receive serves one subscription. It returns nil if the connection can go on to another.
func (in *inbound) receive() error {
	s, err := in.subscribe()
	if err != nil {
		return err
	}
	in.remote.setUp.Stop()
	in.health.connected()
	if err = s.serve(); err != nil {
		in.window.failed()
	}
	// What was given back lies ahead of anything that the next subscription holds.
	if errors.Is(err, errNoRoom) && in.next != nil {
		return in.renewAnchor()
	}
	return err
}

// subscribe returns the subscription that is waiting to be served, or else makes one.
func (in *inbound) subscribe() (s *subscription, err error) {
	if s, in.next = in.next, nil; s != nil {
		return s, nil
	}
	prefetch := in.window.size(in.overflow.roomBytes())
	if in.cursor != nil {
		if s, err = in.subscribeToStream(prefetch); s != nil || err != nil {
			return s, err
		}
	}
	return newSubscription(in, prefetch, nil)
}

// subscribeToStream returns nil if the source is no stream. AMQP has no way to ask for a queue's type, but other queues refuse an offset.
func (in *inbound) subscribeToStream(prefetch int) (*subscription, error) {
	if in.asked = true; in.cursor.peeking() {
		prefetch = 1
	}
	s, err := newSubscription(in, prefetch, amqp.Table{offsetHeader: in.cursor.start()})
	refusal, ok := errors.AsType[*amqp.Error](err)
	if !ok || refusal.Code != amqp.PreconditionFailed || !strings.Contains(refusal.Reason, offsetHeader) {
		return s, err
	}
	in.cursor, in.classic = nil, strings.HasSuffix(refusal.Reason, classicQueue)
	return nil, nil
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
