package fanout

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

type number int64

func (n number) Field(string) any { return int64(n) }

func TestRouteIsSharedSafelyAndItsCacheIsBounded(t *testing.T) {
	const bits = 13
	sites := network.Read(tomlfile.Decode(fmt.Appendf(nil, "'s{00..%d}' = {}", bits)).Root())
	graph := NewGraph(sites.Sites, "/", "x")
	for bit := range bits {
		where, err := match.ParseSelector(fmt.Sprintf("n / %d > n / %d * 2", 1<<bit, 2<<bit))
		if err != nil {
			t.Fatal(err)
		}
		graph.Add(Rule{From: sites.NewSet(0), To: sites.NewSet(bit + 1), Filter: Filter{Where: where, MaxHops: 1}})
	}
	plan := graph.From(0)
	var group sync.WaitGroup
	for range 2 {
		group.Go(func() {
			for n := number(1); n < 1<<bits; n++ {
				if got := plan.Route("", n)[0].Sites; slices.Contains(got, "s03") != (n&4 != 0) {
					t.Errorf("%d goes to %v", n, got)
				}
			}
		})
	}
	group.Wait()
	if len(plan.routes) > maxCachedCost/(routeCost+1) {
		t.Errorf("%d routes are cached", len(plan.routes))
	}
}
