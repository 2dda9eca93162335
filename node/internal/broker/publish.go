package broker

import (
	"bytes"
	"context"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Publication is a message from a client, and what became of it.
type Publication struct {
	message.Message
	Mandatory  bool // return it if it has nowhere to go
	NeedsQueue bool // its key names a queue, and it is an error if there is none

	// PacketID, on the channel of a Connection, is stored in the same record as the message. Until it is
	// released, another publication with that id is a resend, whatever has crashed. Zero means none.
	PacketID uint16
	Release  bool // there is no message, only the id to release

	Result
}

// Result is what Publish did with one message.
type Result struct {
	Outcome Outcome // of a release: Placed if the id was known, and otherwise Unrouted
	Resent  bool    // some queue, or every one, had it already
	Err     error   // why it was Rejected, unless by a limit
}

// PublishOptions are how a protocol's publishing differs from AMQP's, which is the zero value.
type PublishOptions struct {
	// NoWait makes Publish stop with ErrWouldBlock where it would block.
	NoWait bool
	// StopAtRefusal makes a message that a limit turns away an error, for a protocol that can refuse only by stopping.
	StopAtRefusal bool
	// Answer, on the channel of a Connection, is called under the store's lock for each run of the batch that has
	// its results. A note that it returns is posted once those messages are safe.
	Answer func(from, to int) (note any)
	// Atomic makes the batch one transaction.
	Atomic *Atomic
}

// Publish routes messages, and commits them in order, without waiting for the disk. It blocks while the
// disk, a backlog or the client's own outbox is full. It sets the Result of each message that it tries,
// and says how many it has taken: after an error, those before the one that caused it.
//
// A channel takes one Publish at a time.
func (ch *Channel) Publish(ctx context.Context, batch []Publication, options PublishOptions) (taken int, err error) {
	if options.Atomic != nil {
		return ch.publishAtomically(ctx, batch, options.Atomic)
	}
	for err == nil && taken < len(batch) {
		var allowed int
		if allowed, err = ch.awaitTurn(ctx, batch[taken:]); err != nil {
			break
		}
		taken, err = ch.publishAllowed(ctx, batch[:taken+allowed], taken, &options)
	}
	return taken, err
}

// publishAllowed publishes a batch from one message onwards, a step at a time. It holds no plans while it waits.
func (ch *Channel) publishAllowed(ctx context.Context, batch []Publication, from int, options *PublishOptions) (next int, err error) {
	wait := roomWait{client: ch.client, noWait: options.NoWait}
	defer wait.end()
	staging := func() bool { return ch.transaction != nil } // which writes nothing
	for most := stepMessages; err == nil && from < len(batch); {
		if err = wait.awaitDisk(ctx, staging); err != nil {
			break
		}
		step := steps.Get().(*step)
		plans := step.route(ch, batch[from:min(from+most, len(batch))])
		var retry <-chan struct{}
		retry, err = wait.try(func(tx *store.Tx) (done bool, err error) {
			taken, done, err := ch.commitStep(tx, batch, from, plans, options)
			from += taken
			return done, err
		})
		if step.release(); retry != nil {
			most, err = stepMessagesAfterWait, ch.client.broker.wait(ctx, retry)
		}
	}
	return from, err
}

// awaitTurn waits until the publish rates allow some of the batch, and says how many. Releases are free.
func (ch *Channel) awaitTurn(ctx context.Context, batch []Publication) (allowed int, err error) {
	limits := ch.client.vhost.Quota
	if !limits.PublishesPaced() {
		return len(batch), nil
	}
	for allowed < len(batch) && batch[allowed].Release == batch[0].Release {
		allowed++
	}
	if batch[0].Release {
		return allowed, nil
	}
	return limits.AwaitTurn(ctx, allowed, false)
}

// commitStep applies the plans of the messages from one onwards, and says how many it took. It is not done if the next must wait for room.
func (ch *Channel) commitStep(tx *store.Tx, batch []Publication, from int, plans []*vhosts.Plan, options *PublishOptions) (taken int, done bool, err error) {
	if ch.closed {
		return 0, true, errClosed
	}
	if ch.transaction != nil {
		taken, err = ch.stage(tx, batch[from:], plans)
		return taken, true, err
	}
	var accepted uint64 // the number of the last publish to confirm
	// A replicated site confirms nothing without its majority, whatever the durability.
	tried, examined, mustSync, mustWait := 0, 0, ch.client.broker.store.Replicated(), false
	for err == nil && tried < len(plans) && examined < vhosts.StepBindings {
		p, r := &batch[from+tried], plans[tried]
		if ch.conn != nil {
			ch.conn.accept(tx, r, p)
		} else {
			ch.accept(tx, r, p, vhosts.FromClient)
		}
		if mustWait = p.Outcome == MustWait; mustWait {
			break
		}
		tried, examined, mustSync = tried+1, examined+r.Examined, mustSync || r.MustSync
		if err = p.Err; err == nil && p.Outcome == Rejected && options.StopAtRefusal {
			err = errs.Newf(errs.PreconditionFailed, "a queue or a backlog has no room for the message with key '%s'", p.Key)
		}
		if err != nil {
			break
		}
		if taken++; !ch.confirming {
			continue
		}
		if ch.published++; p.Outcome == Rejected {
			ch.client.post(Event{Kind: Refused, Channel: ch, Tag: ch.published})
		} else {
			accepted = ch.published
		}
	}
	if options.Answer != nil {
		if note := options.Answer(from, from+tried); note != nil {
			ch.conn.answer(tx, note, mustSync)
		}
	}
	if accepted > 0 {
		ch.client.broker.Vhosts.Flush(tx)
		ch.confirm(tx, accepted, mustSync)
	}
	return taken, !mustWait, err
}

// accept stores one message unless it is a resend, and sets its Result.
func (ch *Channel) accept(tx *store.Tx, r *vhosts.Plan, p *Publication, source vhosts.Source) {
	outcome, err := ch.commitOne(tx, r, p, source)
	if err != nil {
		outcome = Rejected
	}
	p.Result = Result{Outcome: outcome, Resent: r.Resent, Err: err}
}

func (ch *Channel) commitOne(tx *store.Tx, r *vhosts.Plan, p *Publication, source vhosts.Source) (Outcome, error) {
	if err := ch.routeLocked(tx, r, p); err != nil {
		return Rejected, err
	}
	r.Source, r.Mandatory = source, p.Mandatory
	outcome, err := ch.client.broker.Vhosts.Publish(tx, r, &ch.refusals)
	if err != nil {
		return outcome, err
	}
	// Without confirms nobody hears of a refusal, so no resend will come.
	if r.Producer != "" && ch.confirming && outcome != MustWait {
		if err := ch.refusals.Note(r.Producer, r.Sequence, outcome == Rejected); err != nil {
			return outcome, err
		}
	}
	if outcome == Unrouted && p.Mandatory {
		returned := p.Message
		returned.Properties, returned.Body = bytes.Clone(returned.Properties), bytes.Clone(returned.Body)
		if r.Message.Instructed { // Ferry's own headers stay, so that it can be sent again as it is
			returned.Properties = message.WithoutHeaders(returned.Properties, message.HeaderBCC)
		}
		ch.client.post(Event{Kind: Returned, Channel: ch, Tag: ch.published + 1, Message: returned})
	}
	return outcome, nil
}
