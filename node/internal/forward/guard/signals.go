package guard

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// AdmitsSignal reports whether a site is allowed to signal about a subject.
func (g *Guard) AdmitsSignal(tx *store.Tx, from, kind string, subject graph.Resource, content props.Table) bool {
	known := g.subscriptions.Spec(subject)
	aboutRecord := strings.HasPrefix(subject.Name, routing.SubscriptionQueue(""))
	return g.everAllows(func(rules *graph.Graph) bool {
		v := rules.Member(from)
		switch {
		case v == nil:
			return false
		case kind == signal.KindBindings:
			return slices.Contains(v.Vhosts, subject.Vhost) && v.TypeOf(subject) != ""
		case kind != signal.KindGrant && kind != signal.KindTally && kind != signal.KindSubscription:
			return true // other kinds affect only what the sender gets, or their handlers check them
		case !aboutRecord:
			shared := rules.SharedAt(g.here.Name, subject)
			return kind == signal.KindGrant && shared != nil && graph.TakesPart(shared, from)
		case known != nil:
			return rules.Joins(g.here.Name, from, graph.Resource{Vhost: subject.Vhost, Name: known.Exchange})
		case kind == signal.KindSubscription:
			heard := subscription.ReadSpec(subject, content)
			return heard != nil && rules.Joins(g.here.Name, from, graph.Resource{Vhost: subject.Vhost, Name: heard.Exchange})
		}
		return slices.Contains(v.Vhosts, subject.Vhost) && g.subscriptions.AdmitUnknown(tx, from, subject)
	})
}
