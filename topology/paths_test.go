package topology

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func siteName(i int) string { return fmt.Sprint("s", i) }

// randomSet returns one to three sites, and their spelling in a file.
func randomSet(random *rand.Rand, sites int) ([]int, string) {
	members := random.Perm(sites)[:1+random.IntN(5)/2]
	var names []string
	for _, member := range members {
		names = append(names, "'"+siteName(member)+"'")
	}
	return members, "[" + strings.Join(names, ",") + "]"
}

func TestPathsAreCheapestAndAgreeWithTheirFirstHop(t *testing.T) {
	const sites, none = 8, 1 << 20
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := "network = 'n'\n"
		var relay [sites]bool
		var linked, cost [sites][sites]int
		for i := range sites {
			relay[i] = random.IntN(4) > 0
			text += fmt.Sprintf("site.s%d = { address = 'h:%d', relay = %v }\n", i, i+1, relay[i])
		}
		for range 3 + random.IntN(8) {
			left, leftText := randomSet(random, sites)
			right, rightText := randomSet(random, sites)
			price := 1 + random.IntN(3)
			text += fmt.Sprintf("[[link]]\nbetween = [%s, %s]\ncost = %d\n", leftText, rightText, price)
			for _, a := range left {
				for _, b := range right {
					if a != b && (linked[a][b] == 0 || price < linked[a][b]) {
						linked[a][b], linked[b][a] = price, price
					}
				}
			}
		}
		topology := mustParse(t, text)
		up := func(a, b string) bool { return (int(a[1])*int(b[1])+int(seed))%5 > 0 }
		for i := range sites * sites {
			a, b := i/sites, i%sites
			link, _ := topology.Link(siteName(a), siteName(b))
			equal(t, link.Cost, linked[a][b])
			if cost[a][b] = linked[a][b]; cost[a][b] == 0 || !up(siteName(a), siteName(b)) {
				cost[a][b] = none
			}
		}
		for i := range sites * sites * sites {
			if via, a, b := i/sites/sites, i/sites%sites, i%sites; relay[via] {
				cost[a][b] = min(cost[a][b], cost[a][via]+cost[via][b])
			}
		}
		for i := range sites * sites {
			a, b := i/sites, i%sites
			path, found := topology.Paths(siteName(a), up)[siteName(b)]
			if found != (a != b && cost[a][b] < none) || found && path.Cost != cost[a][b] {
				t.Fatalf("seed %d: s%d to s%d is %v, want cost %d", seed, a, b, path, cost[a][b])
			}
			if len(path.Hops) > 1 && !slices.Equal(path.Hops[1:], topology.Paths(path.Hops[0], up)[siteName(b)].Hops) {
				t.Fatalf("seed %d: the first hop of %v goes another way", seed, path)
			}
		}
	}
}

func TestDefaultLinksNeedAnAddressAtOneEnd(t *testing.T) {
	topology := mustParse(t, "network = 'n'\nsite = { hub = { address = 'h:1' }, x = {}, y = {} }")
	_, linked := topology.Link("x", "y")
	equal(t, linked, false)
	equal(t, topology.Links("x"), []Link{{Peer: "hub", Cost: 1}})
	equal(t, topology.Paths("x", nil), map[string]Path{"hub": {Hops: []string{"hub"}, Cost: 1}, "y": {Hops: []string{"hub", "y"}, Cost: 2}})
}

func fullMesh(sites int) string {
	return fmt.Sprintf("network = 'n'\nsite.'s{1..%d}'.address = '{site}.example:1'", sites) + topicX + "[[federation]]\nexchange = 'x'\nacross = '*'\n"
}

func TestANodesMemoryGrowsLinearlyWithAFullMesh(t *testing.T) {
	allocated := func(sites int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		topology := mustParse(t, fullMesh(sites))
		origins, _ := topology.Origins("s1", "/", "x")
		equal(t, []int{len(topology.SiteConfig("s1").FanOuts[0].Legs()[0].Sites), len(topology.Paths("s1", nil)), len(origins)}, []int{sites - 1, sites - 1, sites - 1})
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(250), allocated(2000); large > 16*small {
		t.Errorf("8 times the sites took %d bytes against %d", large, small)
	}
}

func BenchmarkStartInAMeshOf500(b *testing.B) {
	for b.Loop() {
		topology := mustParse(b, fullMesh(500))
		topology.SiteConfig("s1")
		topology.Paths("s1", nil)
	}
}
