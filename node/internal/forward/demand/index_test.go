package demand

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local/localtest"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

func TestSitesThatWantAMessageFollowTheirLatestBindings(t *testing.T) {
	t.Parallel()
	here := localtest.Start(t, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, "edge-{1..8}" = {} }
		queue = [{ name = "q", at = "edge-1", bind = [{ exchange = "amq.topic", key = "b" }] }]
		federation = [{ exchange = "amq.topic", from = "hub", to = "edge-*", demand = true }]`)
	exchange, random := graph.Resource{Vhost: broker.DefaultVhost, Name: "amq.topic"}, rand.New(rand.NewPCG(1, 2))
	patterns, keys := []string{"a", "a.*", "*.b", "a.#", "#"}, []string{"a", "b", "a.b", "c.b", "a.b.c"}
	var sites []string
	for i := range 8 {
		sites = append(sites, fmt.Sprint("edge-", i+1))
	}
	table, bound := New(here), map[string]string{}
	here.Store.Update(func(tx *store.Tx) {
		table.Adopt(tx)
		for range 500 {
			site, content := sites[random.IntN(len(sites))], props.Table(nil)
			switch pattern := patterns[random.IntN(len(patterns))]; {
			case random.IntN(4) == 0:
				delete(bound, site)
			case pattern == "#":
				bound[site], content = pattern, content.Set("everything", true)
			default:
				bound[site], content = pattern, content.Set("bindings", []any{props.Table{{Name: "key", Value: pattern}}})
			}
			table.Learn(tx, site, exchange, content)

			// Few sites are asked one by one, and more through the index.
			key, asked := keys[random.IntN(len(keys))], sites[:1+random.IntN(len(sites))]
			want := slices.DeleteFunc(slices.Clone(asked), func(site string) bool {
				pattern, signalled := bound[site]
				return (!signalled || !match.Topic(pattern, key)) && (site != "edge-1" || key != "b")
			})
			plan, err := here.Vhosts.Route(tx, exchange.Vhost, message.Message{Exchange: exchange.Name, Key: key, Properties: []byte{0, 0}}, 0)
			if err != nil {
				t.Error(err)
				return
			}
			if got := table.Wanting(tx, nil, asked, exchange, plan); !slices.Equal(got, want) {
				t.Errorf("with bindings %v, key %q is wanted by %v, not %v", bound, key, got, want)
				return
			}
		}
	})
}
