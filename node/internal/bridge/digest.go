package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// digest is a sum of hashes, so the order of its items does not matter.
type digest uint64

func digestOf(kind string, subject resource, content []byte) digest {
	sum := sha256.Sum256(append(message.AppendNames(nil, kind, subject.vhost, subject.name), content...))
	return digest(binary.BigEndian.Uint64(sum[:]))
}

// toldDigest covers what a site should hold of this one's bindings, grants and tallies.
// Of a grant it covers only that there is one, since the site uses it up.
func (b *Bridge) toldDigest(tx *store.Tx, site string) (sum digest) {
	for _, told := range b.demand.toldTo(site) {
		sum += told.digest
	}
	addGrant := func(p *pool) {
		if p.asking && slices.Contains(p.From, site) {
			sum += digestOf(signalGrant, p.subject, nil)
		}
	}
	for _, p := range b.pools {
		addGrant(p)
	}
	b.eachSharedWith(site, func(s *share) {
		addGrant(s.pool)
		if told := readTally(tx, "", s.current); told != (tally{}) {
			sum += digestOf(signalTally, s.current.subject(), props.AppendTable(nil, told.table()))
		}
	})
	return sum
}

// heldDigest covers what this site holds of another's.
func heldDigest(tx *store.Tx, site string) (sum digest) {
	for kind, prefix := range map[string]string{signalBindings: demandPrefix, signalTally: tallyPrefix, signalGrant: grantPrefix} {
		for key, subject := range siteKeys(tx, prefix, site) {
			content, _ := tx.Get(key)
			if kind == signalGrant {
				content = nil
			}
			sum += digestOf(kind, subject, content)
		}
	}
	return sum
}

// eachSharedWith visits the subscriptions in force whose work may move between this site and another.
func (b *Bridge) eachSharedWith(site string, visit func(*share)) {
	for _, s := range b.shares.byName {
		if s.pool != nil {
			if _, shared := slices.BinarySearch(s.pool.To, site); shared {
				visit(s)
			}
		}
	}
}
