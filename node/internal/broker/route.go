package broker

import (
	"cmp"
	"errors"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A step is as many of a client's messages as one transaction takes, before others get the store's lock.
const (
	stepMessages = 1024
	// A publisher that has had to wait may get only a few in, so it routes fewer ahead.
	stepMessagesAfterWait = 32
	// StepBindings bounds the bindings that the plans of one step have examined, and so their memory.
	StepBindings = 16_384
)

// step holds the plans of one step.
type step struct {
	plans []*Plan
	used  int
}

var steps = sync.Pool{New: func() any { return new(step) }}

// route makes the plans for the start of a batch, with no lock.
func (st *step) route(s *Channel, batch []Publication) []*Plan {
	count := 0
	for examined := 0; count < len(batch) && examined < StepBindings; count++ {
		if count == len(st.plans) {
			st.plans = append(st.plans, new(Plan))
		}
		s.route(st.plans[count], &batch[count])
		examined += st.plans[count].Examined
	}
	st.used = count
	return st.plans[:count]
}

// release lets go of the messages, which are borrowed and may be large.
func (st *step) release() {
	for _, r := range st.plans[:st.used] {
		r.Message, r.Instructions = message.Message{}, message.Instructions{}
	}
	st.used = 0
	steps.Put(st)
}

// route parses a message, checks its sender's rights and finds its queues, all with no lock. It leaves to
// routeLocked what depends on more than the tables: errors, reply addresses, names of subscriptions and alternate exchanges.
func (ch *Channel) route(r *Plan, p *Publication) {
	rights := ch.client.rights()
	if r.reset(rights.vhost, p.Message); p.Release || message.IsReplyAddress(p.Key) || p.isForSubscription() {
		return
	}
	if rights.check(r) != nil || string(r.ReplyTo) == directReplyTo || rights.maySend(r) != nil {
		return
	}
	if p.NeedsQueue {
		if _, exists := r.Snapshot().Queue(p.Key); !exists {
			return
		}
	}
	r.routedFor = rights
	r.Enter(p.Exchange)
	if prepare := ch.client.broker.preparer.Load(); prepare != nil {
		(*prepare)(r)
	}
}

// routeLocked makes a plan ready to commit. It routes the message again, unless route has done so with today's tables and rights.
func (ch *Channel) routeLocked(tx *store.Tx, r *Plan, p *Publication) error {
	host, rights := ch.client.vhost, ch.client.rights()
	now := tx.Now()
	routed := r.routedFor == rights && r.Join(tx, now) && len(p.Body) <= host.quota.MaxBodyBytes()
	if r.routedFor = nil; !routed {
		if r.reset(host, p.Message); p.isForSubscription() {
			var ambiguous error
			if r.Message.Key, ambiguous = ch.client.resolve(p.Key); ambiguous != nil {
				return cmp.Or(rights.mayPublish(""), ambiguous)
			}
		}
		if p.NeedsQueue && host.queues[r.Message.Key] == nil && !isReplyAddress(p.Key) {
			return errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", p.Key, host.name)
		}
		if p.Exchange == "" {
			rights.readdress(tx, &r.Message)
		}
		if err := rights.check(r); err == errTooLarge {
			return host.quota.RefuseSize(uint64(len(p.Body)))
		} else if err != nil {
			return err
		}
	}
	if r.Tx, r.Born = tx, now; r.Message.Retain {
		if err := r.revise(tx); err != nil {
			return err
		}
	}
	if ch.conn != nil {
		r.Message.Presence = ch.conn.session.Will.ReplacedBy(&p.Message)
	}
	if err := ch.addressReplies(r); err != nil || routed {
		return err
	}
	if err := rights.maySend(r); err != nil {
		return err
	}
	if r.ReplySite == "" {
		r.Enter(r.Message.Exchange)
	}
	return nil
}

func (p *Publication) isForSubscription() bool {
	return p.Exchange == "" && strings.HasPrefix(p.Key, routing.SubscriptionQueuePrefix)
}

// errTooLarge stands for the refusal of a body's size, which is counted under the lock.
var errTooLarge = errors.New("the message is too large")

// check parses a message, if the client may publish it to its exchange. It needs no lock.
func (c *rights) check(r *Plan) error {
	name := r.Message.Exchange
	isReply := c.onlyReplies && name == "" && strings.HasPrefix(r.Message.Key, message.SiteReplyPrefix)
	if err := c.mayPublish(name); err != nil && !isReply {
		return err
	}
	if name != "" {
		if exchange := r.Snapshot().Exchange(name); exchange == nil {
			return c.vhost.noExchange(name)
		} else if exchange.Internal {
			return errs.Newf(errs.AccessRefused, "cannot publish to internal exchange '%s' in vhost '%s'", name, c.vhost.name)
		}
	}
	if len(r.Message.Body) > c.vhost.quota.MaxBodyBytes() {
		return errTooLarge
	}
	if err := r.Parse(); err != nil {
		return err
	}
	if isReply {
		r.DropMoreKeys() // the address is checked later, and these would name any queue
	}
	if r.sender = c.markOwner(); c.permit.User != "" {
		r.DropStamps()
	}
	return nil
}
