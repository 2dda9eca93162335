package network

import (
	"cmp"
	"container/heap"
	"slices"
)

// Path is a way over links to one destination.
type Path struct {
	Hops []string // from the first hop to the destination
	Cost int
}

// Paths returns the cheapest path from a site to each other site that it can reach, with only
// relays in between, over the links for which up is true (nil: all). up gets the nearer site first.
//
// Ties go to fewer hops and then by name, in such a way that the rest of a path is its first hop's
// own path. So sites that agree on which links are up never pass a message in a circle.
func (l *Links) Paths(from string, up func(a, b string) bool) map[string]Path {
	origin, found := l.sites.Find(from)
	if !found {
		return nil
	}
	arrivals := l.cheapest(origin, up)
	paths := make(map[string]Path, len(arrivals))
	// A site's first successor extends its hops in place, so a long chain shares one array.
	hops := make([][]string, len(l.sites.all))
	for _, a := range arrivals {
		name := l.sites.all[a.site].Name
		hops[a.site] = append(hops[a.previous], name)
		hops[a.previous] = slices.Clip(hops[a.previous])
		paths[name] = Path{Hops: slices.Clip(hops[a.site]), Cost: a.cost}
	}
	return paths
}

// arrival is the last step of a path.
type arrival struct{ cost, hops, previous, site int }

func (a arrival) before(b arrival) bool {
	if a.cost != b.cost {
		return a.cost < b.cost
	}
	return cmp.Or(a.hops-b.hops, a.previous-b.previous, a.site-b.site) < 0
}

// cheapest is Dijkstra's algorithm. It returns the sites in the order in which they are settled.
func (l *Links) cheapest(origin int, up func(a, b string) bool) []arrival {
	best := make([]arrival, len(l.sites.all))
	open := slices.Clone(l.sites.Everyone)
	settled := make([]arrival, 0, len(l.sites.all))
	for queue := (arrivalHeap{{site: origin}}); len(queue) > 0; {
		here := queue.pop()
		if !open.Has(here.site) {
			continue
		}
		open.Remove(here.site)
		if here.site != origin {
			if settled = append(settled, here); !l.sites.all[here.site].Relay {
				continue
			}
		}
		l.eachAmong(here.site, open, func(peer int, rule *LinkRule) {
			next := arrival{here.cost + rule.Settings.Cost, here.hops + 1, here.site, peer}
			if (best[peer].hops == 0 || next.before(best[peer])) && (up == nil || up(l.sites.all[here.site].Name, l.sites.all[peer].Name)) {
				best[peer] = next
				queue.push(next)
			}
		})
	}
	return settled
}

// arrivalHeap has its own push and pop, which do not box each element.
type arrivalHeap []arrival

func (h *arrivalHeap) push(a arrival) {
	*h = append(*h, a)
	heap.Fix(h, len(*h)-1)
}

func (h *arrivalHeap) pop() arrival {
	top := (*h)[0]
	heap.Pop(h)
	return top
}

func (h *arrivalHeap) Len() int           { return len(*h) }
func (h *arrivalHeap) Less(i, j int) bool { return (*h)[i].before((*h)[j]) }
func (h *arrivalHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *arrivalHeap) Push(a any)         { *h = append(*h, a.(arrival)) }

func (h *arrivalHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
