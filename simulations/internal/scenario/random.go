package scenario

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// RandomFaults asks for faults drawn from the seed. All end within the window.
type RandomFaults struct {
	Window
	Count    int
	Kinds    []Kind
	Sites    []string
	Replicas []string // those to draw from at a replicated site, if it is never to be struck as a whole
	Longest  time.Duration
}

// randomKinds can be drawn. Those from Wipe on, which destroy data, are drawn only when asked for.
var randomKinds = []Kind{Isolate, Partition, Cut, CutOneWay, Flap, Degrade, Crash, PowerCut, Pause, FillDisk, HangDisk, StopConsumer, Wipe, Restore, Clone}

// Timetable returns the fixed faults and those that the seed draws, in order of time.
func (s *Scenario) Timetable(seed uint64) []Fault {
	faults := slices.Clone(s.Faults)
	random := rand.New(rand.NewPCG(seed, 0x6661756c74))
	for _, wanted := range s.RandomFaults {
		for range wanted.Count {
			faults = append(faults, s.narrow(s.draw(wanted, random), wanted.Replicas, faults, random))
		}
	}
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Compare(a.Start, b.Start) })
	return faults
}

func (s *Scenario) draw(wanted RandomFaults, random *rand.Rand) Fault {
	// Lengths are spread evenly over two orders of magnitude: blips find other bugs than outages do.
	span := min(wanted.End(), s.Duration) - wanted.Start
	length := time.Duration(float64(min(wanted.Longest, span)) * math.Pow(100, -random.Float64())).Truncate(time.Millisecond)
	start := wanted.Start + time.Duration(random.Int64N(int64(span-length)+1)).Truncate(time.Millisecond)
	site := wanted.Sites[random.IntN(len(wanted.Sites))]
	fault := Fault{Window: Window{start, length}, Kind: wanted.Kinds[random.IntN(len(wanted.Kinds))], Subject: site, Sites: []string{site}}

	peer := site
	if links := s.Topology.Links(site); len(links) > 0 {
		peer = links[random.IntN(len(links))].Peer
	}
	link := bothWays([]string{site}, []string{peer})
	switch fault.Kind {
	case Isolate:
		fault.Rule = Isolation(site)
	case Partition:
		for _, other := range wanted.Sites {
			if other != site && other != peer && random.IntN(2) == 0 {
				fault.Sites = append(fault.Sites, other)
			}
		}
		fault.Rule, fault.Subject = partition(fault.Sites), strings.Join(fault.Sites, ", ")+" | the rest"
	case CutOneWay:
		fault.Rule, fault.Subject = wan.Cut(oneWay([]string{site}, []string{peer})), site+" → "+peer
	case Cut, Flap:
		fault.Rule, fault.Subject = wan.Cut(link), site+" – "+peer
		fault.Every = max(time.Second, length/time.Duration(2+random.IntN(10)))
	case Restore:
		fault.CopyAge = time.Duration(random.Int64N(int64(start) + 1)).Truncate(time.Millisecond)
	case Clone:
		fault.EmptyClone = random.IntN(3) == 0
	case Degrade:
		loss, delay := random.Float64()*0.2, time.Duration(random.IntN(800))*time.Millisecond
		fault.Subject = site + " – " + peer
		fault.Rule = wan.Rule{Applies: link, Change: func(c *wan.Conditions) {
			c.Loss, c.Reorder, c.Duplicate, c.Jitter = loss, loss/2, loss/2, delay/4
			c.RTT += delay
		}}
	}
	return fault
}
