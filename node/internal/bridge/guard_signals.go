package bridge

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const (
	maxSignalBytes = 4 * maxDemandBytes
	// maxUnclaimed is how many subscriptions a site may grant or tally before this one has heard of them.
	maxUnclaimed = 4096
)

// admitsSignal reports whether a site has any business with the subject of its signal.
func (b *Bridge) admitsSignal(tx *store.Tx, from, kind string, subject resource, content props.Table) bool {
	known := b.shares.claims[subject]
	aboutClaim := strings.HasPrefix(subject.name, routing.SubscriptionQueue(""))
	return b.everAllows(func(book *rulebook) bool {
		v := book.view(from)
		switch {
		case v == nil:
			return false
		case kind == signalBindings:
			return slices.Contains(v.vhosts, subject.vhost) && v.typeOf(subject) != ""
		case kind != signalGrant && kind != signalTally && kind != signalSubscription:
			return true // the rest bear only on what the sender is sent, or are narrowed where they are heard
		case !aboutClaim:
			shared := book.sharedAt(b.site, subject)
			return kind == signalGrant && shared != nil && takesPart(shared, from)
		case known != nil:
			return book.joins(b.site, from, known.exchange())
		case kind == signalSubscription:
			heard, ok := readClaim(subject, content)
			return ok && book.joins(b.site, from, heard.exchange())
		}
		return slices.Contains(v.vhosts, subject.vhost) && b.noteUnclaimed(tx, from, subject)
	})
}

// noteUnclaimed reports whether there is room for word of one more subscription whose claim has not come.
func (b *Bridge) noteUnclaimed(tx *store.Tx, site string, subject resource) bool {
	subjects := b.guard.unclaimed[site]
	if subjects == nil {
		subjects = map[resource]bool{}
		for _, prefix := range []string{grantPrefix, tallyPrefix} {
			for _, stored := range siteKeys(tx, prefix, site) {
				if strings.HasPrefix(stored.name, routing.SubscriptionQueue("")) {
					subjects[stored] = true
				}
			}
		}
		if b.guard.unclaimed == nil {
			b.guard.unclaimed = map[string]map[resource]bool{}
		}
		b.guard.unclaimed[site] = subjects
	}
	if len(subjects) >= maxUnclaimed {
		maps.DeleteFunc(subjects, func(each resource, _ bool) bool { return b.shares.claims[each] != nil })
	}
	if len(subjects) < maxUnclaimed {
		subjects[subject] = true
	}
	return subjects[subject]
}
