// Package signal is the vocabulary in which sites tell each other about the state that they share: the kinds of signal,
// the keys under which that state is sent and stored, and the digests by which two sites compare it. It keeps no state.
//
// All of these are stored or sent between releases, so they never change. A site ignores a kind that it does not know.
package signal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A signal is a message from one forwarder to another. Its key names its kind and
// subject, its body is a field table, and each replaces the last with that key.
// Signals travel on a lane, so they outlast partitions and restarts.
const (
	KindBindings     = "bindings"     // what my clients have bound to this exchange
	KindGrant        = "grant"        // how many messages of this shared queue you may send me
	KindEcho         = "echo"         // I have your grant that asked for this answer
	KindSubscription = "subscription" // all that I know of this record
	KindTally        = "tally"        // my members and messages under this record
	KindLeaks        = "leaks"        // what my users' bindings feed from exchanges that they may no longer read

	// These are for the packages catchup and retainsync.
	KindCompare = "compare" // send me your digest
	KindDigest  = "digest"  // what you should hold of mine, and the version of our lanes
	KindRepeat  = "repeat"  // send your bindings, grants and tallies again
	KindRestore = "restore" // and also the subscriptions and retained values
	KindReset   = "reset"   // drop my grants and tallies, and my bindings but for these exchanges; the true ones follow
	KindEvicted = "evicted" // I have evicted tombstones up to this revision

	// Sites of the first release send these to ask for everything again, so a rolling upgrade needs them answered.
	// They also start afresh with a site whose store has changed its name, so a store that has a name goes on giving it.
	KindHello, KindAgain = "hello", "again"
	StoreNameKey         = "bridge/life/"
)

// Key names what a site has said about a subject, under a prefix. With no site, it is about this one.
func Key(prefix, site string, subject graph.Resource) string {
	return string(message.AppendNames([]byte(prefix), site, subject.Vhost, subject.Name))
}

// Keys lists the keys under a prefix that are about one site, with their subjects.
func Keys(tx *store.Tx, prefix, site string) map[string]graph.Resource {
	found := map[string]graph.Resource{}
	for _, key := range tx.Keys(string(message.AppendNames([]byte(prefix), site))) {
		if names := message.Names([]byte(strings.TrimPrefix(key, prefix))); len(names) == 3 {
			found[key] = graph.Resource{Vhost: names[1], Name: names[2]}
		}
	}
	return found
}

// Number reads the varint stored under a key, or 0.
func Number(tx *store.Tx, key string) uint64 {
	value, _ := tx.Get(key)
	n, _ := binary.Uvarint(value)
	return n
}

// Table reads the field table that this site has stored under a key, or gives nil.
func Table(tx *store.Tx, key string) (table props.Table) {
	if value, ok := tx.Get(key); ok {
		table, _, _ = props.ReadTable(value)
	}
	return table
}

// Field reads one field of a signal. One that is missing or of another type gives the zero value.
func Field[T any](table props.Table, name string) T {
	value, _ := table.Get(name)
	typed, _ := value.(T)
	return typed
}

// Digest is a sum of hashes, so the order of its items does not matter.
type Digest uint64

// DigestOf hashes one item of shared state.
func DigestOf(kind string, subject graph.Resource, content []byte) Digest {
	sum := sha256.Sum256(append(message.AppendNames(nil, kind, subject.Vhost, subject.Name), content...))
	return Digest(binary.BigEndian.Uint64(sum[:]))
}

// ParseKey reads the name that Key made.
func ParseKey(prefix, name string) (label string, subject graph.Resource) {
	names := message.Names([]byte(strings.TrimPrefix(name, prefix)))
	return names[0], graph.Resource{Vhost: names[1], Name: names[2]}
}

// NewID makes a short random name.
func NewID() string { return rand.Text()[:8] }

// MaxBytes bounds a signal that a site will read.
const MaxBytes = 1 << 20

// StoredDigest adds up the items of one kind that are stored under a prefix for a site.
func StoredDigest(tx *store.Tx, kind, prefix, site string) (sum Digest) {
	for key, subject := range Keys(tx, prefix, site) {
		content, _ := tx.Get(key)
		sum += DigestOf(kind, subject, content)
	}
	return sum
}
