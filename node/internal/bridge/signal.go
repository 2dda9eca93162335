package bridge

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A signal is a message from one bridge to another. Its key names its kind and
// subject, its body is a field table, and each replaces the last with that key.
// Signals travel on a lane, so they outlast partitions and restarts.
const (
	signalHello        = "hello"        // I have a new store: forget what I said, and tell me everything again
	signalAgain        = "again"        // I have heard from two of your stores, and forgotten both: tell me everything again
	signalHere         = "here"         // this is the store that answers for me now
	signalBindings     = "bindings"     // what my clients have bound to this exchange
	signalGrant        = "grant"        // how many messages of this shared queue you may send me
	signalSubscription = "subscription" // all that I know of this claim
	signalTally        = "tally"        // my members and messages under this claim
)

const (
	greetedPrefix = "bridge/greeted/"
	// A life is the random name of a site's store, which each signal carries in place of an exchange.
	lifePrefix = "bridge/life/"
)

func storeKey(prefix, site string, subject resource) string {
	return string(broker.AppendNames([]byte(prefix), site, subject.vhost, subject.name))
}

// siteKeys lists the keys under a prefix that are about one site, with their subjects.
func siteKeys(tx *store.Tx, prefix, site string) map[string]resource {
	found := map[string]resource{}
	for _, key := range tx.Keys(string(broker.AppendNames([]byte(prefix), site))) {
		if names := broker.Names([]byte(strings.TrimPrefix(key, prefix))); len(names) == 3 {
			found[key] = resource{names[1], names[2]}
		}
	}
	return found
}

func (b *Bridge) signal(tx *store.Tx, to []string, kind string, subject resource, content props.Table) {
	if len(to) > 0 {
		b.send(tx, federation.SignalLane, to, broker.Message{Exchange: ownLife(tx), Key: storeKey("", kind, subject), Body: props.AppendTable(nil, content)}, tx.Now())
	}
}

func ownLife(tx *store.Tx) string {
	life, ok := tx.Get(lifePrefix)
	if !ok {
		life = []byte(rand.Text()[:8])
		tx.Put(lifePrefix, life)
	}
	return string(life)
}

// noteLife starts afresh with a site whose signals come from another store than before. Either
// may be the stale one, since a relay can deliver a wiped site's last words after its hello.
func (b *Bridge) noteLife(tx *store.Tx, site, life string) (changed bool) {
	last, known := tx.Get(lifePrefix + site)
	if string(last) == life {
		return false
	}
	if tx.Put(lifePrefix+site, []byte(life)); known {
		b.forget(tx, site)
		b.restockSite(tx, site, true)
		b.signal(tx, []string{site}, signalAgain, resource{}, nil)
	}
	return known
}

// repeat tells a site all that it should know. That shares a record with the question, which will not come again after a crash.
func (b *Bridge) repeat(tx *store.Tx, site string) {
	b.signal(tx, []string{site}, signalHere, resource{}, nil)
	for _, p := range b.pools {
		p.owed[site] = true
	}
	b.announceDemand(tx, site)
	b.repeatClaims(tx, []string{site}, func(c *claim) bool { return slices.Contains(b.others(c), site) })
}

// greet says hello, once in the life of this store, to each site that it exchanges signals with.
// A wiped site starts from the topology in its folder, which may name only some of them.
func (b *Bridge) greet(tx *store.Tx) {
	for _, key := range tx.Keys(greetedPrefix) {
		site := strings.TrimPrefix(key, greetedPrefix)
		if _, stays := b.topology.Site(site); !stays {
			tx.Delete(key)
			tx.Delete(lifePrefix + site)
			b.forget(tx, site)
			// Should it return, it will be greeted anew, and must then hear everything again.
			for announced := range siteKeys(tx, announcedPrefix, "") {
				tx.Put(announced, []byte{0})
			}
		}
	}
	strangers := slices.DeleteFunc(b.partners(), func(site string) bool {
		_, greeted := tx.Get(greetedPrefix + site)
		return greeted || site == b.site
	})
	for _, site := range strangers {
		tx.Put(greetedPrefix+site, []byte{1})
	}
	b.signal(tx, strangers, signalHello, resource{}, nil)
}

// partners lists the sites that depend on this one's signals, and those on whose it depends.
func (b *Bridge) partners() (sites []string) {
	for _, p := range b.pools {
		sites = append(sites, p.Sites...)
	}
	// Either end of a federation may hold subscriptions and retained values that the other has lost.
	sites = append(sites, b.demand.origins...)
	for _, spread := range b.part.Spreads {
		for _, leg := range spread.Legs() {
			sites = append(sites, leg.Sites...)
		}
	}
	for _, each := range b.shares.scopes {
		sites = append(sites, each.others...)
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// forget drops all that a site has signalled.
func (b *Bridge) forget(tx *store.Tx, site string) {
	for _, queue := range siteKeys(tx, grantPrefix, site) {
		b.setGrant(tx, site, queue, 0)
	}
	for key := range siteKeys(tx, tallyPrefix, site) {
		tx.Delete(key)
	}
	b.forgetDemand(tx, site)
}

// hear acts on a signal. It ignores kinds that it does not know.
func (b *Bridge) hear(tx *store.Tx, from string, message *broker.Message) {
	names := broker.Names([]byte(message.Key))
	content, _, err := props.ReadTable(message.Body)
	if err != nil || len(names) != 3 {
		b.logger.Warn("ignoring a signal that cannot be read", "from", from)
		return
	}
	subject := resource{names[1], names[2]}
	if len(message.Exchange)+len(message.Key)+len(message.Body) > maxSignalBytes || !b.admitsSignal(tx, from, names[0], subject, content) {
		b.noteRefusal(tx, from, federation.SignalLane).Signals++
		return
	}
	asked := b.noteLife(tx, from, message.Exchange) // then it may not know what its other store said
	switch names[0] {
	case signalHello:
		b.forget(tx, from)
		asked = true
		b.restockSite(tx, from, false)
	case signalAgain:
		asked = true
	case signalSubscription:
		b.hearClaim(tx, from, subject, content)
	case signalTally:
		saveTally(tx, from, subject, tallyOf(content))
	case signalBindings:
		b.learnDemand(tx, from, subject, message.Body)
	case signalGrant:
		value, _ := content.Get("count")
		count, _ := props.Integer(value)
		b.setGrant(tx, from, subject, uint64(min(max(count, 0), maxGrant)))
	}
	if asked {
		b.repeat(tx, from)
	}
	b.rouse()
}
