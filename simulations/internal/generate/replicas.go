package generate

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// replicatedSeeds says that one seed in so many has replicated sites. They take several times as long to run.
const replicatedSeeds = 6

// chooseReplicas picks one or two of the sites. Like replicaFaults, it leaves the rest of a seed's scenario as it was.
func (g *generator) chooseReplicas(seed uint64, sites int) {
	random := rand.New(rand.NewPCG(seed, 0x72616674))
	g.replicas = map[string]int{}
	for range 1 + random.IntN(2) {
		// The first sites are relays, through which more passes.
		site := 1 + min(random.IntN(sites), random.IntN(sites))
		g.replicas[fmt.Sprintf("s%d", site)] = []int{3, 3, 3, 3, 5}[random.IntN(5)]
	}
}

func (g *generator) declareReplicas(site string, relay bool) {
	var replicas []string
	for _, name := range "abcde"[:g.replicas[site]] {
		replicas = append(replicas, fmt.Sprintf(`%[1]c = "%[2]s-%[1]c.random.example:7400"`, name, site))
	}
	g.declare("replicas = { %s }\nrelay = %t", strings.Join(replicas, ", "), relay)
}

// replicaFaults strike single replicas, at times several at once, and cut the power of all.
func (g *generator) replicaFaults(seed uint64) {
	defer func(shared *rand.Rand) { g.Rand = shared }(g.Rand)
	g.Rand = rand.New(rand.NewPCG(seed, 0x766f7465))
	for _, site := range slices.Sorted(maps.Keys(g.replicas)) {
		const single = "\n[[random_faults]]\nat = %q\nreplica = [\"leader\", \"leader\", \"follower\"]\ncount = %d\nkinds = %s"
		g.plan(single, site, 3+g.IntN(6), list([]string{"crash", "power_cut", "pause", "isolate", "isolate", "hang_disk", "fill_disk"}))
		if g.IntN(2) == 0 {
			g.plan(single, site, 1, `["wipe"]`)
		}
		if g.IntN(2) == 0 {
			g.plan("\n[[fault]]\nstart = \"%dms\"\nfor = \"%ds\"\npower_cut = %q", 10_000+g.IntN(200_000), 1+g.IntN(20), site)
		}
		if g.IntN(4) == 0 {
			g.plan("\n[[fault]]\nclock = %q\nreplica = \"b\"\n%s = \"1h\"", site, g.pick("ahead", "behind"))
		}
	}
}
