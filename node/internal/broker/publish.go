package broker

import (
	"bytes"
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// bindingsPerTurn is how many a client's messages may meet before it lets others have the store's lock.
const bindingsPerTurn = 16_384

// Publication is a message from a client.
type Publication struct {
	message.Message
	Mandatory bool // return it if it has nowhere to go
}

// EnableConfirms makes every later publish end in a Confirmed or Refused event.
func (s *Channel) EnableConfirms() (err error) {
	s.client.broker.store.Update(func(*store.Tx) {
		if s.confirming = s.transaction == nil; !s.confirming {
			err = errs.Newf(errs.PreconditionFailed, "cannot switch from tx to confirm mode")
		}
	})
	return err
}

// Publish routes and stores messages in order, without waiting for the disk.
// It blocks while the disk, a backlog or the client's own outbox is full. After
// an error, the message that caused it and those behind it are not published.
func (s *Channel) Publish(ctx context.Context, batch []Publication) error {
	_, err := s.publishAll(ctx, batch)
	return err
}

func (s *Channel) publishAll(ctx context.Context, batch []Publication) (taken int, err error) {
	for err == nil && taken < len(batch) {
		var count int
		if count, err = s.client.vhost.quota.AwaitTurn(ctx, len(batch)-taken, false); err == nil {
			count, err = s.publishWithRoom(ctx, batch[taken:taken+count])
			taken += count
		}
	}
	return taken, err
}

func (s *Channel) publishWithRoom(ctx context.Context, batch []Publication) (taken int, err error) {
	rest := batch
	staging := func() bool { return s.transaction != nil } // which writes nothing
	err = s.withRoomUnless(ctx, staging, func(tx *store.Tx) (done bool, err error) {
		if s.transaction != nil {
			rest = nil
			return true, s.stage(tx, batch)
		}
		rest, err = s.publish(tx, rest)
		return len(rest) == 0, err
	})
	return len(batch) - len(rest), err
}

// withRoom runs attempt until it is done, waiting for room before each try and telling the client why.
func (s *Channel) withRoom(ctx context.Context, attempt func(*store.Tx) (done bool, err error)) error {
	return s.withRoomUnless(ctx, func() bool { return false }, attempt)
}

// withRoomUnless also tries on a full disk if draining, which is asked under the lock, says that this may help to empty it.
func (s *Channel) withRoomUnless(ctx context.Context, draining func() bool, attempt func(*store.Tx) (done bool, err error)) error {
	b, client := s.client.broker, s.client
	blocked, heldBytes := false, 0
	block := func(reason string) {
		if !blocked {
			blocked, heldBytes = true, client.reservedBytes
			client.blocked++
			client.vhost.quota.AddBlockedMemory(heldBytes)
			client.post(Event{Kind: Blocked, Reason: reason})
		}
	}
	defer func() {
		if blocked {
			b.store.Update(func(*store.Tx) {
				client.blocked--
				client.vhost.quota.AddBlockedMemory(-heldBytes)
				client.post(Event{Kind: Unblocked})
			})
		}
	}()
	for done := false; !done; {
		if err := s.awaitDisk(ctx, draining, block); err != nil {
			return err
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
			s.examined = 0
			switch done, err = attempt(tx); {
			case done || err != nil || s.turnIsOver():
			case s.impatient:
				err = ErrWouldBlock
			default:
				block(client.vhost.quota.Obstacle())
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

// turnIsOver reports whether an attempt must stop for others' sake, with no need to wait.
func (s *Channel) turnIsOver() bool { return s.examined >= bindingsPerTurn }

// publish takes messages until one must wait or its turn is over, and returns the rest.
func (s *Channel) publish(tx *store.Tx, batch []Publication) (rest []Publication, err error) {
	if s.closed {
		return batch, errClosed
	}
	b := s.client.broker
	now, needsSync := tx.Now(), false
	var accepted uint64 // the number of the last publish to confirm
	for ; len(batch) > 0 && !s.turnIsOver(); batch = batch[1:] {
		var outcome Outcome
		if outcome, err = s.accept(tx, &batch[0], FromClient, now); err != nil || outcome == MustWait {
			break
		}
		needsSync = needsSync || b.plan.mustSync
		if !s.confirming {
			continue
		}
		if s.published++; outcome == Rejected {
			s.client.post(Event{Kind: Refused, Channel: s, Tag: s.published})
		} else {
			accepted = s.published
		}
	}
	b.flush(tx)
	if accepted > 0 {
		s.confirm(tx, accepted, needsSync)
	}
	return batch, err
}

// accept routes and stores one message, unless it is a resend.
func (s *Channel) accept(tx *store.Tx, publication *Publication, source Source, now time.Duration) (Outcome, error) {
	b := s.client.broker
	r, err := s.route(tx, publication.Message, source, now)
	if err != nil {
		return Rejected, err
	}
	outcome, settled, err := s.screen(tx, r)
	if err != nil {
		return outcome, err
	}
	if r.mandatory = publication.Mandatory; !settled {
		outcome = b.Commit(tx, r)
		if outcome == Placed || outcome == Unrouted && !publication.Mandatory && r.keepUnrouted(tx) {
			b.remember(tx, r)
		}
	}
	if b.totals.countPublish(outcome); outcome != MustWait {
		s.examined += r.examined
	}
	// Without confirms nobody hears of a refusal, so no resend will come.
	if r.Producer != "" && s.confirming && outcome != MustWait {
		if err := s.refusals.Note(r.Producer, r.Sequence, outcome == Rejected); err != nil {
			return outcome, err
		}
	}
	if outcome == Unrouted && publication.Mandatory {
		returned := publication.Message
		returned.Properties, returned.Body = bytes.Clone(returned.Properties), bytes.Clone(returned.Body)
		if r.Message.Instructed { // Ferry's own headers stay, so that it can be sent again as it is
			returned.Properties = message.WithoutHeaders(returned.Properties, message.HeaderBCC)
		}
		s.client.post(Event{Kind: Returned, Channel: s, Message: returned})
	}
	return outcome, nil
}

// route checks a client's message and finds its queues.
func (s *Channel) route(tx *store.Tx, message message.Message, source Source, now time.Duration) (*Plan, error) {
	host := s.client.vhost
	if message.Exchange == "" {
		s.client.readdress(tx, &message)
	}
	if err := s.client.mayPublish(message.Exchange); err != nil {
		return nil, err
	}
	if name := message.Exchange; name != "" {
		exchange, err := host.findExchange(name)
		if err != nil {
			return nil, err
		}
		if exchange.spec.Internal {
			return nil, errs.Newf(errs.AccessRefused, "cannot publish to internal exchange '%s' in vhost '%s'", name, host.name)
		}
	}
	if len(message.Body) > s.client.MaxBodyBytes() {
		return nil, host.quota.RefuseSize(uint64(len(message.Body)))
	}
	r := host.broker.newPlan(tx, host, message, now)
	r.Source = source
	if err := r.Parse(); err != nil {
		return nil, err
	}
	r.sender = s.client.markOwner()
	if s.client.permit.User != "" {
		r.DropStamps()
	}
	if r.Message.Retain {
		if err := r.revise(tx); err != nil {
			return nil, err
		}
	}
	if err := s.addressReplies(r); err != nil {
		return nil, err
	}
	if err := s.client.maySend(r); err != nil {
		return nil, err
	}
	if r.ReplySite == "" {
		r.Enter(message.Exchange)
	}
	return r, nil
}

// confirm reports publishes as safe: at once if nothing of theirs, or before them, waits for the disk.
func (s *Channel) confirm(tx *store.Tx, through uint64, needsSync bool) {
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

func (s *Channel) postConfirm(through uint64) {
	if s.closed {
		return
	}
	if outbox := s.client.outbox; len(outbox) > 0 {
		if last := &outbox[len(outbox)-1]; last.Kind == Confirmed && last.Channel == s {
			last.Tag = through
			return
		}
	}
	s.client.post(Event{Kind: Confirmed, Channel: s, Tag: through})
}
