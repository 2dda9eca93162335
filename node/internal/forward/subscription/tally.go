package subscription

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

const (
	// tallyPrefix stores what each site last said, and under no site what this one did.
	tallyPrefix = "bridge/tally/"
	// A changed count is told after this long for each other site, so a site hears about two a second however many there are.
	tallyDelay = 500 * time.Millisecond
)

// tally is one site's part of a subscription.
type tally struct {
	members, pending int64
	awaited          bool // by a lasting session
}

func (t tally) table() props.Table {
	table := props.Table{{Name: "members", Value: t.members}, {Name: "pending", Value: t.pending}}
	if t.awaited {
		table = table.Set("awaited", true)
	}
	return table
}

func tallyOf(t props.Table) tally {
	return tally{max(signal.Field[int64](t, "members"), 0), max(signal.Field[int64](t, "pending"), 0), signal.Field[bool](t, "awaited")}
}

func readTally(tx *store.Tx, site string, rec *record) tally {
	return tallyOf(signal.Table(tx, signal.Key(tallyPrefix, site, rec.subject())))
}

func saveTally(tx *store.Tx, site string, subject graph.Resource, t tally) {
	if key := signal.Key(tallyPrefix, site, subject); t == (tally{}) {
		tx.Delete(key)
	} else {
		tx.Put(key, props.AppendTable(nil, t.table()))
	}
}

func (reg *Registry) tell(tx *store.Tx, rec *record, t tally) {
	if t != readTally(tx, "", rec) {
		saveTally(tx, "", rec.subject(), t)
		reg.here.Signal(tx, reg.others(rec), signal.KindTally, rec.subject(), t.table())
	}
}

// keepTally signals a change of members at once, and a change of the message count only if that lasts.
// It returns how soon it wants another turn, or zero.
func (reg *Registry) keepTally(tx *store.Tx, s *subscription) (wait time.Duration) {
	q := reg.here.Vhosts.SubscriptionQueue(tx, s.Vhost, s.Name)
	if q == nil {
		return 0
	}
	status, _ := q.Subscription()
	now, told := tally{int64(status.Members), int64(status.Pending), status.Sessions > 0}, readTally(tx, "", s.current)
	switch {
	case now == told || now.members != told.members || now.awaited != told.awaited || s.tallyAt != 0 && tx.Now() >= s.tallyAt:
		s.tallyAt = 0
		reg.tell(tx, s.current, now)
		return 0
	case s.tallyAt == 0:
		s.tallyAt = tx.Now() + tallyDelay*time.Duration(len(s.pool.To))
	}
	return s.tallyAt - tx.Now()
}

// HasSessionsElsewhere reports whether another site has said that a lasting session there has the subscription.
func (reg *Registry) HasSessionsElsewhere(tx *store.Tx, q *vhosts.Queue) bool {
	s, _ := reg.subscriptionOf(q)
	return s.current != nil && slices.ContainsFunc(reg.others(s.current), func(site string) bool { return readTally(tx, site, s.current).awaited })
}

// SitePart is another site's part of a subscription, as it last said.
type SitePart struct {
	Site             string
	Members, Pending int64
	Reachable        bool
}

// Elsewhere gives the other sites' parts of a subscription, leaving out those that are empty.
func (reg *Registry) Elsewhere(tx *store.Tx, vhost, id string) (parts []SitePart) {
	s := reg.byName[graph.Resource{Vhost: vhost, Name: id}]
	if s == nil || s.current == nil {
		return nil
	}
	for _, site := range reg.others(s.current) {
		if t := readTally(tx, site, s.current); t.members > 0 || t.pending > 0 {
			live, _ := reg.here.Lanes.Reach(tx, site)
			parts = append(parts, SitePart{Site: site, Members: t.members, Pending: t.pending, Reachable: live})
		}
	}
	return parts
}

// HearTally stores what a site says of its part of a subscription.
func HearTally(tx *store.Tx, site string, subject graph.Resource, content props.Table) {
	saveTally(tx, site, subject, tallyOf(content))
}

// ForgetTallies drops all of a site's tallies.
func ForgetTallies(tx *store.Tx, site string) {
	for key := range signal.Keys(tx, tallyPrefix, site) {
		tx.Delete(key)
	}
}

// HeldDigest covers the tallies that this site holds of another's.
func HeldDigest(tx *store.Tx, site string) signal.Digest {
	return signal.StoredDigest(tx, signal.KindTally, tallyPrefix, site)
}
