package guard

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/store"
)

// maxClaimedNameBytes bounds the origin and the lane that a relay names, which become a parked message's label.
const maxClaimedNameBytes = 1024

// ParkUnverified parks a copy that a relay sends in its own name, because the origin can no longer vouch for it.
// It never enters a queue unless an operator replays it. With no room, its lane waits.
func (g *Guard) ParkUnverified(tx *store.Tx, outer federation.Delivery, a *header.Arrival) (taken bool, err error) {
	if !g.everAllows(func(rules *graph.Graph) bool {
		site, _ := rules.Site(outer.Origin)
		return site.Relay
	}) {
		return false, errors.New("a site that is no relay has sent a message in another's name")
	}
	inner, err := federation.Unwrap(outer)
	if err == nil && (inner.Origin == g.here.Name || len(inner.Origin)+len(inner.Lane) > maxClaimedNameBytes) {
		err = errors.New("a relay's copy names an origin that cannot have sent it")
	}
	if err == nil {
		err = a.Decode(inner)
	}
	if err != nil {
		return false, err
	}
	return g.park(tx, a, fmt.Sprintf("unverified: %s had this copy, and its origin is gone", outer.Origin)), nil
}
