package broker

import (
	"bytes"
	"context"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// Publication is a message from a client.
type Publication struct {
	Message
	Mandatory bool // return it if it has nowhere to go
}

// EnableConfirms makes every later publish end in a Confirmed or Refused event.
func (s *Session) EnableConfirms() {
	s.client.broker.store.Update(func(*store.Tx) { s.confirming = true })
}

// Publish routes and stores messages in order, without waiting for the disk.
// It blocks while the disk, a backlog or the client's own outbox is full. After
// an error, the message that caused it and those behind it are not published.
func (s *Session) Publish(ctx context.Context, batch []Publication) error {
	b, client := s.client.broker, s.client
	blocked := false
	block := func(reason string) {
		if !blocked {
			blocked = true
			client.post(Event{Kind: Blocked, Reason: reason})
		}
	}
	defer func() {
		if blocked {
			b.store.Update(func(*store.Tx) { client.post(Event{Kind: Unblocked}) })
		}
	}()
	for len(batch) > 0 {
		if b.store.Health().Full {
			b.store.Update(func(*store.Tx) { block("the disk is full") })
		}
		if err := b.store.WaitRoom(ctx); err != nil {
			return errorf(Unavailable, "cannot store messages: %v", err)
		}
		var retry <-chan struct{}
		var err error
		b.store.Update(func(tx *store.Tx) {
			if client.full(4) {
				if client.drained == nil {
					client.drained = make(chan struct{})
				}
				retry = client.drained
				return
			}
			if batch, err = s.publish(tx, batch); len(batch) > 0 && err == nil {
				block("a backlog for another site is full")
				retry = b.roomSignal()
			}
		})
		if err == nil && retry != nil {
			err = b.wait(ctx, retry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// publish takes messages until one must wait, and returns the rest.
func (s *Session) publish(tx *store.Tx, batch []Publication) (rest []Publication, err error) {
	if s.closed {
		return batch, errClosed
	}
	b := s.client.broker
	now, needsSync := tx.Now(), false
	var accepted uint64 // the number of the last publish to confirm
	for ; len(batch) > 0; batch = batch[1:] {
		publication := &batch[0]
		routing := b.startRouting(s.client.vhost, publication.Message, now)
		if err = s.routeFromClient(routing); err != nil {
			break
		}
		outcome := b.place(tx, routing)
		if outcome == MustWait {
			break
		}
		needsSync = needsSync || routing.mustSync
		if s.confirming {
			s.published++
		}
		switch {
		case outcome == Rejected && s.confirming:
			s.client.post(Event{Kind: Refused, Session: s, Tag: s.published})
		case outcome == Unrouted && publication.Mandatory:
			returned := publication.Message
			returned.Properties, returned.Body = bytes.Clone(returned.Properties), bytes.Clone(returned.Body)
			s.client.post(Event{Kind: Returned, Session: s, Message: returned})
		}
		if outcome != Rejected {
			accepted = s.published
		}
	}
	b.Finish(tx)
	if accepted > 0 {
		s.confirm(tx, accepted, needsSync)
	}
	return batch, err
}

func (s *Session) routeFromClient(routing *Routing) error {
	name := routing.Message.Exchange
	if name != "" {
		exchange, err := s.client.vhost.findExchange(name)
		if err != nil {
			return err
		}
		if exchange.spec.Internal {
			return errorf(AccessRefused, "cannot publish to internal exchange '%s' in vhost '%s'", name, s.client.vhost.name)
		}
	}
	if len(routing.Message.Body) > MaxBodyBytes {
		return errorf(PreconditionFailed, "message size %d is larger than max size %d", len(routing.Message.Body), MaxBodyBytes)
	}
	if err := routing.readExpiration(); err != nil {
		return err
	}
	routing.Enter(name)
	return nil
}

// maxExpiration is ten years, as in RabbitMQ.
const maxExpiration = 10 * 365 * 24 * time.Hour

func (r *Routing) readExpiration() error {
	summary, err := props.Scan(r.Message.Properties)
	if err != nil {
		return errorf(PreconditionFailed, "invalid message properties: %v", err)
	}
	if len(summary.Expiration) == 0 {
		return nil
	}
	millis, err := strconv.ParseInt(string(summary.Expiration), 10, 64)
	if err != nil || millis < 0 || millis > maxExpiration.Milliseconds() {
		return errorf(PreconditionFailed, "invalid expiration '%s': give a whole number of milliseconds, up to ten years", summary.Expiration)
	}
	r.expires, r.expiresAt = true, r.Born+time.Duration(millis)*time.Millisecond
	return nil
}

// confirm reports publishes as safe: at once if nothing of theirs, or before them, waits for the disk.
func (s *Session) confirm(tx *store.Tx, through uint64, needsSync bool) {
	if !needsSync && s.syncsAwaited == 0 {
		s.postConfirm(through)
		return
	}
	s.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		s.syncsAwaited--
		s.postConfirm(through)
	})
}

func (s *Session) postConfirm(through uint64) {
	if s.closed {
		return
	}
	if outbox := s.client.outbox; len(outbox) > 0 {
		if last := &outbox[len(outbox)-1]; last.Kind == Confirmed && last.Session == s {
			last.Tag = through
			return
		}
	}
	s.client.post(Event{Kind: Confirmed, Session: s, Tag: through})
}
