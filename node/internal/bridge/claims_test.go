package bridge

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

func TestAnEndedSubscriptionIsForgottenSoonOnlyIfNoSiteCouldBringItBack(t *testing.T) {
	h := startHub(t, guarded)
	h.store.Update(func(tx *store.Tx) {
		longAgo := tx.Now() - time.Hour
		for name, c := range map[string]*claim{
			"lapsed":         {spec: routing.SubscriptionSpec{Exchange: "amq.topic"}, gatheredAt: longAgo},
			"just gathered":  {spec: routing.SubscriptionSpec{Exchange: "amq.topic"}, gatheredAt: tx.Now()},
			"a site is away": {spec: routing.SubscriptionSpec{Exchange: "sales"}, gatheredAt: longAgo},
			"removed":        {spec: routing.SubscriptionSpec{Exchange: "amq.topic", Durable: true}, gatheredAt: longAgo, removedBy: "hub"},
		} {
			c.id, c.vhost, c.spec.Name, c.endedAt = name, broker.DefaultVhost, name, longAgo
			h.addClaim(tx, c)
		}
		h.forgetDeadClaims(tx)
		var kept []string
		for s := range maps.Values(h.shares.byName) {
			kept = append(kept, s.name)
		}
		if slices.Sort(kept); !slices.Equal(kept, []string{"a site is away", "just gathered", "removed"}) {
			t.Errorf("kept %q", kept)
		}
	})
}
