package broker

import (
	"cmp"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// A step is as many of a client's messages as one transaction takes, before others get the store's lock.
const (
	stepMessages = 1024
	// A publisher that has had to wait may get only a few in, so it routes fewer ahead.
	stepMessagesAfterWait = 32
)

// step holds the plans of one step.
type step struct {
	plans []*vhosts.Plan
	used  int
}

var steps = sync.Pool{New: func() any { return new(step) }}

// route makes the plans for the start of a batch, with no lock.
func (st *step) route(s *Channel, batch []Publication) []*vhosts.Plan {
	count := 0
	for examined := 0; count < len(batch) && examined < vhosts.StepBindings; count++ {
		if count == len(st.plans) {
			st.plans = append(st.plans, new(vhosts.Plan))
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
// routeLocked what depends on more than the tables: errors, sealed reply addresses, names of subscriptions and alternate exchanges.
func (ch *Channel) route(r *vhosts.Plan, p *Publication) {
	rights := ch.client.rights()
	if r.Start(ch.client.vhost, p.Message); p.Release || message.IsReplyAddress(p.Key) || p.isForSubscription() {
		return
	}
	if rights.Check(r) != nil || rights.MaySend(r) != nil || ch.addressRequest(r) != nil {
		return
	}
	if p.NeedsQueue {
		if _, exists := r.Snapshot().Queue(p.Key); !exists {
			return
		}
	}
	r.RoutedFor = rights
	r.Enter(p.Exchange)
	r.Prepare()
}

// routeLocked makes a plan ready to commit. It routes the message again, unless route has done so with today's tables and rights.
func (ch *Channel) routeLocked(tx *store.Tx, r *vhosts.Plan, p *Publication) error {
	host, rights := ch.client.vhost, ch.client.rights()
	now := tx.Now()
	routed := r.RoutedFor == rights && r.Join(tx, now) && len(p.Body) <= host.Quota.MaxBodyBytes()
	if r.RoutedFor = nil; !routed {
		if r.Start(host, p.Message); p.isForSubscription() {
			var ambiguous error
			if r.Message.Key, ambiguous = ch.client.owner.Resolve(p.Key); ambiguous != nil {
				return cmp.Or(rights.MayPublish(""), ambiguous)
			}
		}
		if p.NeedsQueue && host.Queues[r.Message.Key] == nil && !isReplyAddress(p.Key) {
			return errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", p.Key, host.Name)
		}
		if p.Exchange == "" {
			rights.Readdress(tx, &r.Message)
		}
		if err := rights.Check(r); err == acl.ErrTooLarge {
			return host.Quota.RefuseSize(uint64(len(p.Body)))
		} else if err != nil {
			return err
		}
		if err := ch.addressRequest(r); err != nil {
			return err
		}
	}
	if r.Tx, r.Born = tx, now; r.Message.Retain {
		if err := r.Revise(tx); err != nil {
			return err
		}
	}
	if ch.conn != nil {
		r.Message.Presence = ch.conn.session.Will.ReplacedBy(&p.Message)
	}
	if ch.addressReplies(r); routed {
		return nil
	}
	if err := rights.MaySend(r); err != nil {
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
