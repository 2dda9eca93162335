package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const (
	// tallyPrefix files what each site last said, and under no site what this one did.
	tallyPrefix = "bridge/tally/"
	// A changed count is told after this long for each other site, so a site hears about two a second however many there are.
	tallyPatience = 500 * time.Millisecond
	clashShownFor = 24 * time.Hour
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
	return tally{max(field[int64](t, "members"), 0), max(field[int64](t, "pending"), 0), field[bool](t, "awaited")}
}

func readTally(tx *store.Tx, site string, c *claim) tally {
	value, ok := tx.Get(storeKey(tallyPrefix, site, c.subject()))
	if !ok {
		return tally{}
	}
	stored, _, _ := props.ReadTable(value) // this site wrote it
	return tallyOf(stored)
}

func saveTally(tx *store.Tx, site string, subject resource, t tally) {
	if key := storeKey(tallyPrefix, site, subject); t == (tally{}) {
		tx.Delete(key)
	} else {
		tx.Put(key, props.AppendTable(nil, t.table()))
	}
}

func (b *Bridge) tell(tx *store.Tx, c *claim, t tally) {
	if t != readTally(tx, "", c) {
		saveTally(tx, "", c.subject(), t)
		b.signal(tx, b.others(c), signalTally, c.subject(), t.table())
	}
}

// keepTally tells of members at once, and of messages only if the change lasts. It returns how soon it wants another look, or zero.
func (b *Bridge) keepTally(tx *store.Tx, s *share) (wait time.Duration) {
	queue := b.broker.SubscriptionQueue(tx, s.vhost, s.name)
	if queue == nil {
		return 0
	}
	status, _ := queue.Subscription()
	now, told := tally{int64(status.Members), int64(status.Pending), status.Sessions > 0}, readTally(tx, "", s.current)
	switch {
	case now == told || now.members != told.members || now.awaited != told.awaited || s.tallyAt != 0 && tx.Now() >= s.tallyAt:
		s.tallyAt = 0
		b.tell(tx, s.current, now)
		return 0
	case s.tallyAt == 0:
		s.tallyAt = tx.Now() + tallyPatience*time.Duration(len(s.pool.To))
	}
	return s.tallyAt - tx.Now()
}

func (o sharing) HasSessionsElsewhere(tx *store.Tx, queue *broker.Queue) bool {
	s, _ := o.shareOf(queue)
	return s.current != nil && slices.ContainsFunc(o.others(s.current), func(site string) bool { return readTally(tx, site, s.current).awaited })
}

// SitePart is another site's part of a subscription, as it last said.
type SitePart struct {
	Site             string
	Members, Pending int64
	Reachable        bool
}

// Clash is a subscription that has lost its name to another.
type Clash struct {
	Lost routing.SubscriptionSpec
	Site string // where it was made
}

// Elsewhere gives the other sites' parts of a subscription, leaving out those that are empty, and its recent clashes.
func (b *Bridge) Elsewhere(tx *store.Tx, vhost, name string) (parts []SitePart, clashes []Clash) {
	s := b.shares.byName[resource{vhost, name}]
	if s == nil || s.current == nil {
		return nil, nil
	}
	for _, site := range b.others(s.current) {
		if t := readTally(tx, site, s.current); t.members > 0 || t.pending > 0 {
			live, _ := b.lanes.Reach(tx, site)
			parts = append(parts, SitePart{site, t.members, t.pending, live})
		}
	}
	for _, c := range s.claims {
		if c.lostAt != 0 && tx.Now()-c.lostAt < clashShownFor && !c.removed() && !c.spec.SameTopic(&s.current.spec) {
			clashes = append(clashes, Clash{c.spec, c.made.Site})
		}
	}
	return parts, clashes
}
