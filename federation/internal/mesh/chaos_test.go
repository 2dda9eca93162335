package mesh

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// randomGraph is a chain of relays with extra links, and dial-out sites hung on them.
func randomGraph(random *rand.Rand) (source string, sites []string) {
	const relays, leaves = 4, 3
	var links []string
	join := func(a string, relay int) {
		if b := fmt.Sprint("r", relay); a != b {
			links = append(links, fmt.Sprintf("%s %s cost=%d", a, b, 1+random.IntN(4)))
		}
	}
	for i := range relays {
		sites = append(sites, fmt.Sprint("r", i))
		join(sites[i], max(i-1, 0))
		join(sites[i], random.IntN(relays))
	}
	for i := range leaves {
		sites = append(sites, fmt.Sprint("l", i))
		join(sites[relays+i], random.IntN(relays))
		join(sites[relays+i], random.IntN(relays))
	}
	return describe("r0@ r1@ r2@ r3@ l0 l1 l2", links...), sites
}

// routesAreExact reports whether every site routes as it would knowing which links are really up.
func (f *fleet) routesAreExact() bool {
	for host, n := range f.nodes {
		current, _ := n.Versions()
		truth := current.Topology.Paths(host, func(a, b string) bool { return f.nodes[a] != nil && f.nodes[b] != nil })
		for _, site := range current.Topology.Sites() {
			path, live := truth[site.Name]
			route := f.route(host, site.Name)
			if site.Name != host && (route.Live != live || live && route != Route{Next: path.Hops[0], Live: true, Cost: path.Cost}) {
				return false
			}
		}
	}
	return true
}

func TestRandomFaultsLeaveExactRoutes(t *testing.T) {
	for seed := range uint64(6) {
		if testing.Short() && seed == 1 {
			break
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			source, sites := randomGraph(random)
			simulate(t, source, func(f *fleet) {
				f.loss, f.delay = 0.01, time.Duration(1+random.IntN(200))*time.Millisecond
				f.start(sites...)
				pick := func() string { return sites[random.IntN(len(sites))] }
				for range 30 {
					switch site, fault := pick(), random.IntN(6); fault {
					case 0, 1:
						f.cut(site, pick(), random.IntN(3) > 0)
					case 2:
						changed, _ := randomGraph(random)
						f.apply(site, changed)
					default:
						f.crash(site)
						if fault == 3 {
							f.wipe(site)
						}
						f.start(site)
					}
					time.Sleep(time.Duration(random.IntN(1<<random.IntN(15))) * time.Millisecond)
				}
				f.change(func() { clear(f.cuts) })
				f.within(time.Minute, "all agree", func() bool { return f.converged() && f.routesAreExact() })
				f.crash(pick())
				f.within(time.Minute, "all route round the dead site", f.routesAreExact)
			})
		})
	}
}
