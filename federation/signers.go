package federation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// retiredPrefix names the record of the keys that a site had when it left the topology. Its backlog may still be at a relay.
const retiredPrefix = "signing/retired/"

func newSigner(site *identity.Site) *signing.Signer {
	key := site.Certificate().PrivateKey.(ed25519.PrivateKey)
	return signing.New(site.Key(), func(message []byte) []byte { return ed25519.Sign(key, message) })
}

// keyFollower keeps a signer, and the lanes, up to date with the keys that may speak for each site.
type keyFollower struct {
	store  *store.Store
	mesh   *mesh.Mesh
	engine *lanes.Engine
	signer *signing.Signer

	keys    signing.Keys
	revised <-chan struct{}
}

// start must come before any link does.
func (k *keyFollower) start() {
	k.keys = signing.Keys{}
	k.store.Update(func(tx *store.Tx) {
		for _, name := range tx.Keys(retiredPrefix) {
			site := name[len(retiredPrefix):]
			joined, _ := tx.Get(name)
			for key := range slices.Chunk(joined, ed25519.PublicKeySize) {
				k.keys[site] = append(k.keys[site], key)
			}
		}
	})
	k.refresh(true)
}

// run rests after each change, so that a burst of admissions costs a few passes.
func (k *keyFollower) run(ctx context.Context) {
	for {
		select {
		case <-k.revised:
		case <-ctx.Done():
			return
		}
		if k.refresh(false); !wake.Sleep(ctx, time.Duration(len(k.keys))*time.Millisecond) {
			return
		}
	}
}

func (k *keyFollower) refresh(first bool) {
	k.revised = k.mesh.Revised()
	fresh, retired := signing.Keys{}, signing.Keys{}
	for _, site := range k.mesh.Latest().Topology.Sites() {
		fresh[site.Name] = k.mesh.KeysOf(site.Name)
	}
	for site, keys := range k.keys {
		if _, declared := fresh[site]; !declared {
			retired[site] = slices.DeleteFunc(slices.Clone(keys), k.mesh.Revoked)
		}
	}
	maps.Copy(fresh, retired)
	k.store.Update(func(tx *store.Tx) {
		for site, keys := range retired {
			if stored, _ := tx.Get(retiredPrefix + site); !slices.Equal(stored, slices.Concat(keys...)) {
				tx.Put(retiredPrefix+site, slices.Concat(keys...))
			}
		}
		if first || !maps.EqualFunc(fresh, k.keys, sameKeys) {
			k.signer.SetKeys(fresh)
			k.engine.KeysChanged(tx)
		}
	})
	k.keys = fresh
}

func sameKeys(a, b []ed25519.PublicKey) bool {
	return slices.EqualFunc(a, b, func(x, y ed25519.PublicKey) bool { return x.Equal(y) })
}

// UnverifiedLane brings the copies that a relay holds and nobody can vouch for. A Receiver parks them.
const UnverifiedLane = lanes.UnverifiedLane

// Unwrap gives the message inside a delivery of the UnverifiedLane, as its relay describes it.
func Unwrap(outer Delivery) (Delivery, error) { return lanes.Unwrap(outer) }

// Doubt says that a neighbour has brought something in a site's name without a signature that holds here.
type Doubt = lanes.Doubt

// Doubts lists those that stand, in order of site.
func (m *Member) Doubts() (doubts []Doubt) {
	m.store.Update(func(*store.Tx) { doubts = m.engine.Doubts() })
	slices.SortFunc(doubts, func(a, b Doubt) int { return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.Peer, b.Peer)) })
	return doubts
}
