package bridge

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A signal is a message from one bridge to another. Its key names its kind and
// subject, its body is a field table, and each replaces the last with that key.
// Signals travel on a lane, so they outlast partitions and restarts.
const (
	signalBindings     = "bindings"     // what my clients have bound to this exchange
	signalGrant        = "grant"        // how many messages of this shared queue you may send me
	signalSubscription = "subscription" // all that I know of this claim
	signalTally        = "tally"        // my members and messages under this claim
	signalLeaks        = "leaks"        // what my users' bindings feed from exchanges that they may no longer read

	// See partners.go and recheck.go.
	signalCompare = "compare" // send me your digest
	signalDigest  = "digest"  // what you should hold of mine, and the version of our lanes
	signalRepeat  = "repeat"  // send your bindings, grants and tallies again
	signalRestore = "restore" // and also the subscriptions and retained values
	signalReset   = "reset"   // drop my grants and tallies, and my bindings but for these exchanges; the true ones follow
	signalEvicted = "evicted" // I have evicted tombstones up to this revision

	// Sites of the first release say these where they want everything again, and start afresh with
	// one whose store has changed its name. So a store that has a name goes on giving it.
	signalHello, signalAgain = "hello", "again"
	storeNameKey             = "bridge/life/"
)

func storeKey(prefix, site string, subject resource) string {
	return string(message.AppendNames([]byte(prefix), site, subject.vhost, subject.name))
}

// siteKeys lists the keys under a prefix that are about one site, with their subjects.
func siteKeys(tx *store.Tx, prefix, site string) map[string]resource {
	found := map[string]resource{}
	for _, key := range tx.Keys(string(message.AppendNames([]byte(prefix), site))) {
		if names := message.Names([]byte(strings.TrimPrefix(key, prefix))); len(names) == 3 {
			found[key] = resource{names[1], names[2]}
		}
	}
	return found
}

func (b *Bridge) signal(tx *store.Tx, to []string, kind string, subject resource, content props.Table) {
	if len(to) == 0 {
		return
	}
	storeName, _ := tx.Get(storeNameKey)
	b.send(tx, federation.SignalLane, to, message.Message{
		Exchange: string(storeName), Key: storeKey("", kind, subject), Path: []byte(b.partners.start), Body: props.AppendTable(nil, content),
	}, tx.Now())
}

// repeat tells a site this one's bindings, grants and tallies again, and if asked the subscriptions too.
// That shares a record with the request, which will not come again after a crash.
func (b *Bridge) repeat(tx *store.Tx, site string, subscriptions bool) {
	b.announceDemand(tx)
	to, bound := []string{site}, []byte{}
	for exchange, told := range b.demand.toldTo(site) {
		bound = message.AppendNames(bound, exchange.vhost, exchange.name)
		b.signal(tx, to, signalBindings, exchange, told.content)
	}
	b.signal(tx, to, signalReset, resource{}, props.Table{{Name: "bound", Value: bound}})
	for _, p := range b.pools {
		p.owed[site] = true
	}
	b.leaks.repeat(tx, site)
	if subscriptions {
		b.repeatClaims(tx, to, func(c *claim) bool { return slices.Contains(b.others(c), site) })
	}
	b.eachSharedWith(site, func(s *share) { b.repeatCredit(tx, s, to) })
}

// forgetSignals drops a site's grants and tallies, and its bindings but for the exchanges in a list of names.
// Those are replaced instead, since a message would be dropped while they were missing.
func (b *Bridge) forgetSignals(tx *store.Tx, site string, bound []byte) {
	for _, queue := range siteKeys(tx, grantPrefix, site) {
		b.setGrant(tx, site, queue, 0)
	}
	for key := range siteKeys(tx, tallyPrefix, site) {
		tx.Delete(key)
	}
	kept := map[resource]bool{}
	for names := message.Names(bound); len(names) >= 2; names = names[2:] {
		kept[resource{names[0], names[1]}] = true
	}
	for _, exchange := range siteKeys(tx, demandPrefix, site) {
		if !kept[exchange] {
			b.learnDemand(tx, site, exchange, nil)
		}
	}
}

// hear acts on a signal. It ignores kinds that it does not know.
func (b *Bridge) hear(tx *store.Tx, from string, msg *message.Message) {
	names := message.Names([]byte(msg.Key))
	content, _, err := props.ReadTable(msg.Body)
	if err != nil || len(names) != 3 {
		b.logger.Warn("ignoring a signal that cannot be read", "from", from)
		return
	}
	subject := resource{names[1], names[2]}
	if sizeOf(msg) > maxSignalBytes || !b.admitsSignal(tx, from, names[0], subject, content) {
		b.noteRefusal(tx, from, federation.SignalLane).Signals++
		return
	}
	b.partners.heardFrom(tx, from, string(msg.Path))
	switch names[0] {
	case signalCompare:
		b.partners.answer(tx, from, content)
	case signalDigest:
		b.partners.compare(tx, from, content)
	case signalRepeat:
		b.repeat(tx, from, false)
	case signalRestore, signalHello, signalAgain:
		wantsOwn := field[bool](content, "own") || names[0] != signalRestore
		b.repeat(tx, from, true)
		if b.restockSite(tx, from, wantsOwn); wantsOwn {
			b.rechecks.tellEvicted(tx, from)
		}
	case signalReset:
		b.forgetSignals(tx, from, field[[]byte](content, "bound"))
	case signalEvicted:
		b.rechecks.hearEvicted(tx, from, subject, content)
	case signalSubscription:
		b.hearClaim(tx, from, subject, content)
	case signalLeaks:
		b.leaks.hear(tx, from, field[[]byte](content, "leaks"))
	case signalTally:
		saveTally(tx, from, subject, tallyOf(content))
	case signalBindings:
		b.learnDemand(tx, from, subject, content)
	case signalGrant:
		value, _ := content.Get("count")
		count, _ := props.Integer(value)
		b.setGrant(tx, from, subject, uint64(min(max(count, 0), maxGrant)))
	}
	b.rouse()
}
