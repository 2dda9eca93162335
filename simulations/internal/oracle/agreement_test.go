package oracle

import (
	"fmt"
	"maps"
	"testing"

	"github.com/ferrymq/ferry/simulations/internal/generate"
	"github.com/ferrymq/ferry/topology"
)

type fields map[string]any

func (f fields) Field(name string) any { return f[name] }

// The two walks are written apart, so a difference is a bug in one of them.
func TestOracleAndBrokerChooseTheSameSitesAndLanes(t *testing.T) {
	for seed := range uint64(200) {
		parsed, problems := topology.Parse("random", generate.Files(seed, false)[generate.TopologyFile])
		if parsed == nil {
			t.Fatal(problems)
		}
		o, err := New(parsed)
		if err != nil {
			t.Fatal(err)
		}
		for _, site := range parsed.Sites() {
			for _, spread := range parsed.SiteConfig(site.Name).FanOuts {
				for n := range int64(9) {
					key, headers := fmt.Sprintf("k.%d.x", n%3), fields{"level": n/3 + 1, "zone": "north"}
					theirs, ours := map[string]string{}, map[string]string{}
					for _, leg := range spread.Route(key, headers) {
						for _, to := range leg.Sites {
							theirs[to] = leg.Lane
						}
					}
					w := walk{Oracle: o, fields: headers}
					for _, reached := range w.federate(entry{place: Place{site.Name, "/", spread.Exchange}}, key)[1:] {
						ours[reached.place.Site] = reached.way.stops[0].Lane
					}
					if spread.Exchange != "jobs" && !maps.Equal(theirs, ours) { // that rule has no name to compare
						t.Fatalf("seed %d, %s at %s, %s %v: the broker says %v, the oracle %v", seed, spread.Exchange, site.Name, key, headers, theirs, ours)
					}
				}
			}
		}
	}
}
