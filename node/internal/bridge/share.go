package bridge

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// share is all that this site knows about one subscription name.
//
// Each site that knows of a subscription queues what its own clients publish,
// and nothing that federation brings. So a message is in one queue from the
// start, and reaches a member elsewhere as the work of a shared queue does.
type share struct {
	resource
	claims  []*claim
	current *claim // the one that holds; nil if none does

	pool        *pool                     // of the current claim, if other sites take part
	searches    map[string]*broker.Search // by site
	searchAgain bool                      // one of them gave up for this turn
	tallyAt     time.Duration             // when to tell the others a changed count; 0: it has not changed
}

// sharing is the bridge as the broker's subscriptions need it.
type sharing struct{ *Bridge }

func (o sharing) shareOf(queue *broker.Queue) (*share, broker.SubscriptionStatus) {
	status, _ := queue.Subscription()
	return o.shares.named(resource{status.Vhost, status.Name}), status
}

// Subscribed wakes a claim that only lacked members, or else makes one.
func (o sharing) Subscribed(tx *store.Tx, queue *broker.Queue) {
	s, status := o.shareOf(queue)
	var made *claim
	var latest uint64
	for _, each := range s.claims {
		if latest = max(latest, each.made.Number); !each.removed() && !status.Durable && sameSpec(&each.spec, &status.SubscriptionSpec) {
			made = each
		}
	}
	if made == nil {
		made = &claim{
			id: rand.Text()[:16], vhost: s.vhost, spec: status.SubscriptionSpec, presence: presence{}, known: presence{},
			made: retained.Revision{Number: o.broker.After(latest), Site: o.site},
		}
		made.serial = serial{series: made.id}
		if o.addClaim(tx, made); made.spec.Durable && len(o.others(made)) > 0 {
			made.serial = o.shares.removals.next(made.exchange(), time.Duration(o.store.WallClock().UnixNano())-tx.Now())
		}
	}
	if !o.attend(tx, made, status.Attended) {
		o.announceClaim(tx, made, o.others(made))
	}
	o.reconcile(tx, s)
}

func (o sharing) SubscriptionChanged(tx *store.Tx, queue *broker.Queue) {
	s, status := o.shareOf(queue)
	if s.current == nil || s.current.presence.at(o.site) != status.Attended {
		o.reconcile(tx, s)
	} else if s.pool != nil {
		o.review(s)
	}
}

// Unsubscribe takes a member for active only if its site can be reached.
func (o sharing) Unsubscribe(tx *store.Tx, queue *broker.Queue) (activeSite string) {
	s, _ := o.shareOf(queue)
	claims := slices.DeleteFunc(slices.Clone(s.claims), (*claim).removed)
	for _, each := range claims {
		for _, site := range o.others(each) {
			if live, _ := o.lanes.Reach(tx, site); live && each.presence.at(site) {
				return site
			}
		}
	}
	// The winner goes last, so that no loser takes its place for a moment at another site.
	slices.SortFunc(claims, func(a, b *claim) int { return b.compare(a) })
	for _, each := range claims {
		if each.presence.at(o.site) {
			each.presence[o.site]++
		}
		each.removedBy = o.site
		each.known.merge(each.presence)
		o.announceClaim(tx, each, o.others(each))
	}
	queue.Evict(tx, nil)
	o.reconcile(tx, s)
	return ""
}

// attend records whether this site has members under a claim, and reports whether that is news.
func (b *Bridge) attend(tx *store.Tx, c *claim, attended bool) bool {
	if c.removed() || c.presence.at(b.site) == attended {
		return false
	}
	c.presence[b.site]++
	b.announceClaim(tx, c, b.others(c))
	return true
}

func (b *Bridge) winner(s *share) (best *claim) {
	for _, each := range s.claims {
		if each.alive(b.scope(each.exchange()).sites) && (best == nil || each.compare(best) < 0) {
			best = each
		}
	}
	return best
}

// reconcile brings the broker in line with the claims, and the claims with this site's members.
func (b *Bridge) reconcile(tx *store.Tx, s *share) {
	var status broker.SubscriptionStatus
	queue := b.broker.SubscriptionQueue(tx, s.vhost, s.name)
	if queue != nil {
		status, _ = queue.Subscription()
	}
	// What this site's earlier life said of its members, before a crash or a wipe, must not keep a claim alive.
	for _, each := range s.claims {
		if !status.Attended || !each.spec.SameTopic(&status.SubscriptionSpec) {
			b.attend(tx, each, false)
		} else if each == s.current {
			b.attend(tx, each, true)
		}
	}
	winner := b.winner(s)
	for _, each := range s.claims {
		if winner != nil && each.lostAt == 0 && !each.spec.SameTopic(&winner.spec) && each.alive(b.scope(each.exchange()).sites) {
			each.lostAt = max(tx.Now(), 1)
			b.saveClaim(tx, each)
			b.logger.Warn("two sites made subscriptions of one name with different topics", "name", s.name, "kept", winner.spec.Topic, "lost", each.spec.Topic)
		}
	}
	if queue != nil && (winner == nil || !winner.spec.SameTopic(&status.SubscriptionSpec)) {
		b.evict(tx, s, queue, status, winner)
		status.Attended = false
	}
	if winner != nil {
		b.attend(tx, winner, status.Attended)
	}
	for _, each := range s.claims {
		if each != winner {
			b.attend(tx, each, false)
		}
	}
	// A claim that only this site's stale word kept alive has just died, or lost its last member with the queue.
	if winner != b.winner(s) {
		b.reconcile(tx, s)
		return
	}
	if winner != nil {
		b.broker.Install(tx, s.vhost, winner.spec)
	}
	b.follow(tx, s, winner)
	b.noteEnds(tx, s)
}

// evict ends this site's queue of a subscription, and parks its messages if any member may still want them.
func (b *Bridge) evict(tx *store.Tx, s *share, queue *broker.Queue, status broker.SubscriptionStatus, winner *claim) {
	reason := ""
	switch old := s.current; {
	case old != nil && old.removed():
		if status.Members > 0 || old.contested() {
			reason = "its subscription was removed at " + old.removedBy + ", which did not see its members leave"
		}
	case winner != nil && (status.Durable || status.Attended || old == nil || old.alive(b.scope(old.exchange()).sites)):
		reason = reasonClash
	}
	// It may have been made again since, and the journal does not repeat what this queue was given.
	if reason == "" && status.Pending > 0 && b.journal.catchingUp(tx, s.vhost) {
		reason = "its subscription had ended before this site was restored"
	}
	if reason == "" {
		if status.Pending > 0 {
			b.logger.Info("a subscription has ended, and its messages go with it", "name", s.name, "messages", status.Pending)
		}
		queue.Evict(tx, nil)
		return
	}
	queue.Evict(tx, b.evictedList(tx, s.resource, reason))
	b.rouse()
}

// follow makes a claim the one that work moves under.
func (b *Bridge) follow(tx *store.Tx, s *share, winner *claim) {
	if old := s.current; old != winner {
		if s.pool != nil {
			b.stopAsking(tx, s.pool)
			b.tell(tx, old, tally{})
		}
		s.current, s.pool, s.searches = winner, nil, nil
	}
	if winner == nil {
		return
	}
	if winner.lostAt != 0 {
		winner.lostAt = 0
		b.saveClaim(tx, winner)
	}
	if others := b.others(winner); s.pool == nil && len(others) > 0 {
		s.pool = b.newSubscriptionPool(tx, s, others)
	}
	if s.pool != nil {
		b.review(s)
	}
}
