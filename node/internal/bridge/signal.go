package bridge

import (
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
	signalHello    = "hello"    // I have a new store: forget what I said, and tell me everything again
	signalBindings = "bindings" // what my clients have bound to this exchange
	signalGrant    = "grant"    // how many messages of this shared queue you may send me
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
		b.send(tx, federation.SignalLane, to, broker.Message{Key: storeKey("", kind, subject), Body: props.AppendTable(nil, content)}, tx.Now())
	}
}

// hear acts on a signal. It ignores kinds that it does not know.
func (b *Bridge) hear(tx *store.Tx, from string, message *broker.Message) {
	names := broker.Names([]byte(message.Key))
	content, _, err := props.ReadTable(message.Body)
	if err != nil || len(names) != 3 {
		b.logger.Warn("ignoring a signal that cannot be read", "from", from)
		return
	}
	switch subject := (resource{names[1], names[2]}); names[0] {
	case signalHello:
		for _, queue := range siteKeys(tx, grantPrefix, from) {
			b.setGrant(tx, from, queue, 0)
		}
		for _, p := range b.pools {
			p.owed[from] = true
		}
		b.forgetDemand(tx, from)
	case signalBindings:
		b.learnDemand(tx, from, subject, message.Body)
	case signalGrant:
		value, _ := content.Get("count")
		count, _ := props.Integer(value)
		b.setGrant(tx, from, subject, uint64(min(max(count, 0), maxGrant)))
	}
	b.rouse()
}
