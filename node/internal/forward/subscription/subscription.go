package subscription

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/fedqueue"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// subscription is all that this site knows about one subscription: a name and a filter. Its Resource is named by the ID.
//
// Each site that knows of a subscription queues what its own clients publish,
// and nothing that federation brings. So a message is in one queue from the
// start, and reaches a member elsewhere as the work of a shared queue does.
type subscription struct {
	graph.Resource
	reg     *Registry
	records []*record
	current *record // the one in force, or nil

	pool        *fedqueue.Pool           // of the current record, if other sites take part
	searches    map[string]*queue.Search // by site
	searchAgain bool                     // one of them gave up for this turn
	tallyAt     time.Duration            // when to tell the others a changed count; 0: it has not changed
}

func (reg *Registry) subscriptionOf(q *vhosts.Queue) (*subscription, vhosts.SubscriptionStatus) {
	status, _ := q.Subscription()
	return reg.named(graph.Resource{Vhost: status.Vhost, Name: status.ID()}), status
}

// Subscribed follows a client making a subscription. It reuses a record that only lacked members, or else makes one.
func (reg *Registry) Subscribed(tx *store.Tx, q *vhosts.Queue) {
	s, status := reg.subscriptionOf(q)
	var made *record
	var latest uint64
	for _, each := range s.records {
		if latest = max(latest, each.made.Number); !each.removed() && !status.Durable && sameSpec(&each.spec, &status.SubscriptionSpec) {
			made = each
		}
	}
	if made == nil {
		made = &record{
			id: rand.Text()[:16], vhost: s.Vhost, spec: status.SubscriptionSpec, presence: presence{}, known: presence{},
			made: retained.Revision{Number: reg.here.Vhosts.After(latest), Site: reg.here.Name},
		}
		made.serial = serial{series: made.id}
		if reg.addRecord(tx, made); made.spec.Durable && len(reg.others(made)) > 0 {
			made.serial = reg.removals.next(made.exchange(), time.Duration(reg.here.Store.WallClock().UnixNano())-tx.Now())
		}
	}
	if !reg.attend(tx, made, status.Attended) {
		reg.announceRecord(tx, made, reg.others(made))
	}
	reg.reconcile(tx, s)
}

// SubscriptionChanged follows a change in the members or the messages of a subscription's queue.
func (reg *Registry) SubscriptionChanged(tx *store.Tx, q *vhosts.Queue) {
	s, status := reg.subscriptionOf(q)
	if s.current == nil || s.current.presence.at(reg.here.Name) != status.Attended {
		reg.reconcile(tx, s)
	} else if s.pool != nil {
		reg.review(s)
	}
}

// Unsubscribe removes a subscription at every site, or else names one that has an active member.
// A member counts as active only if its site can be reached.
func (reg *Registry) Unsubscribe(tx *store.Tx, q *vhosts.Queue) (activeSite string) {
	s, _ := reg.subscriptionOf(q)
	records := slices.DeleteFunc(slices.Clone(s.records), (*record).removed)
	for _, each := range records {
		for _, site := range reg.others(each) {
			if live, _ := reg.here.Lanes.Reach(tx, site); live && each.presence.at(site) {
				return site
			}
		}
	}
	// The winner goes last, so that no loser takes its place for a moment at another site.
	slices.SortFunc(records, func(a, b *record) int { return b.compare(a) })
	for _, each := range records {
		if each.presence.at(reg.here.Name) {
			each.presence[reg.here.Name]++
		}
		each.removedBy = reg.here.Name
		each.known.merge(each.presence)
		reg.announceRecord(tx, each, reg.others(each))
	}
	q.Evict(tx, nil)
	reg.reconcile(tx, s)
	return ""
}

// attend records whether this site has members under a record, and reports whether that is news.
func (reg *Registry) attend(tx *store.Tx, rec *record, attended bool) bool {
	if rec.removed() || rec.presence.at(reg.here.Name) == attended {
		return false
	}
	rec.presence[reg.here.Name]++
	reg.announceRecord(tx, rec, reg.others(rec))
	return true
}

func (reg *Registry) winner(s *subscription) (best *record) {
	for _, each := range s.records {
		if each.alive(reg.scope(each.exchange()).sites) && (best == nil || each.compare(best) < 0) {
			best = each
		}
	}
	return best
}

// reconcile brings the broker in line with the records, and the records with this site's members.
func (reg *Registry) reconcile(tx *store.Tx, s *subscription) {
	var status vhosts.SubscriptionStatus
	q := reg.here.Vhosts.SubscriptionQueue(tx, s.Vhost, s.Name)
	if q != nil {
		status, _ = q.Subscription()
	}
	// What this site said of its members before a crash or a wipe must not keep a record alive.
	for _, each := range s.records {
		if !status.Attended {
			reg.attend(tx, each, false)
		} else if each == s.current {
			reg.attend(tx, each, true)
		}
	}
	winner := reg.winner(s)
	if q != nil && winner == nil {
		reg.evict(tx, s, q, status)
		status.Attended = false
	}
	if winner != nil {
		reg.attend(tx, winner, status.Attended)
	}
	for _, each := range s.records {
		if each != winner {
			reg.attend(tx, each, false)
		}
	}
	// A record that only this site's outdated report kept alive has just died, or lost its last member with the queue.
	if winner != reg.winner(s) {
		reg.reconcile(tx, s)
		return
	}
	if winner != nil {
		reg.here.Vhosts.Install(tx, s.Vhost, winner.spec)
	}
	reg.follow(tx, s, winner)
	reg.noteEnds(tx, s)
}

// evict ends this site's queue of a subscription, and parks its messages if any member may still want them.
func (reg *Registry) evict(tx *store.Tx, s *subscription, q *vhosts.Queue, status vhosts.SubscriptionStatus) {
	reason := ""
	if old := s.current; old != nil && old.removed() && (status.Members > 0 || old.contested()) {
		reason = "its subscription was removed at " + old.removedBy + ", which did not see its members leave"
	}
	// It may have been made again since, and the journal does not repeat what this queue was given.
	if reason == "" && status.Pending > 0 && reg.journal.CatchingUp(tx, s.Vhost) {
		reason = "its subscription had ended before this site was restored"
	}
	if reason == "" {
		if status.Pending > 0 {
			reg.here.Logger.Info("a subscription has ended, and its messages go with it", "name", s.Name, "messages", status.Pending)
		}
		q.Evict(tx, nil)
		return
	}
	q.Evict(tx, reg.evictedList(tx, s.Resource, reason))
	reg.here.Wake()
}

// follow puts a record in force, so that work moves between sites under it. The winner may be nil.
func (reg *Registry) follow(tx *store.Tx, s *subscription, winner *record) {
	if old := s.current; old != winner {
		if s.pool != nil {
			s.pool.StopAsking(tx)
			reg.tell(tx, old, tally{})
		}
		s.current, s.pool, s.searches = winner, nil, nil
	}
	if winner == nil {
		return
	}
	if others := reg.others(winner); s.pool == nil && len(others) > 0 {
		s.pool = reg.newPool(tx, s, others)
	}
	if s.pool != nil {
		reg.review(s)
	}
}
