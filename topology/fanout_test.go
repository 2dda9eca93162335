package topology

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/match"
)

type fieldMap map[string]any

func (f fieldMap) Field(name string) any { return f[name] }

type naiveRule struct {
	from, to []int
	key      string
	minimum  int64
	maxHops  int
	demand   bool
}

func randomRules(random *rand.Rand, sites int) (rules []naiveRule, text string) {
	text = fmt.Sprintf("network = 'n'\nsite.'s{0..%d}' = {}", sites-1) + topicX
	for i := range 1 + random.IntN(8) {
		rule := naiveRule{key: []string{"#", "#", "#", "a.*", "*.b", "{site}.#", "{to}.#", "*.{to}"}[random.IntN(8)], maxHops: 1 + random.IntN(6), demand: random.IntN(4) == 0}
		var from, to string
		rule.from, from = randomSet(random, sites)
		rule.to, to = randomSet(random, sites)
		text += fmt.Sprintf("[[federation]]\nname = 'r%d'\nexchange = 'x'\nfrom = %s\nto = %s\nkeys = '%s'\nmax_hops = %d\ndemand = %v\n",
			i, from, to, rule.key, rule.maxHops, rule.demand)
		if random.IntN(5) == 0 {
			rule.minimum, text = 1, text+"where = 'n >= 1'\n"
		}
		rules = append(rules, rule)
	}
	return rules, text
}

type outcome struct {
	lane     string
	onDemand bool
}

// enumerate tries every path that repeats no site.
func enumerate(rules []naiveRule, origin int, key string, n int64) map[string]outcome {
	best, unconditional := map[int][]int{}, map[int]bool{}
	var follow func(sites, used []int, demand bool)
	follow = func(sites, used []int, demand bool) {
		here := sites[len(sites)-1]
		if len(used) > 0 {
			if rank := []int{slices.Max(used), len(used), used[0]}; best[here] == nil || slices.Compare(rank, best[here]) < 0 {
				best[here] = rank
			}
			unconditional[here] = unconditional[here] || !demand
		}
		for i, rule := range rules {
			for _, next := range rule.to {
				pattern := strings.NewReplacer("{site}", siteName(origin), "{to}", siteName(next)).Replace(rule.key)
				passes := len(used) < rule.maxHops && n >= rule.minimum && match.Topic(pattern, key)
				if passes && slices.Contains(rule.from, here) && !slices.Contains(sites, next) {
					follow(append(sites, next), append(used, i), demand || rule.demand)
				}
			}
		}
	}
	follow([]int{origin}, nil, false)
	outcomes := map[string]outcome{}
	for site, rank := range best {
		outcomes[siteName(site)] = outcome{fmt.Sprint("r", rank[2]), !unconditional[site]}
	}
	return outcomes
}

func TestRouteAgreesWithEnumeratingEveryPath(t *testing.T) {
	const sites = 6
	for seed := range uint64(500) {
		rules, text := randomRules(rand.New(rand.NewPCG(seed, 0)), sites)
		topology := mustParse(t, text)
		for origin := range sites {
			config := topology.SiteConfig(siteName(origin))
			for i := range 12 {
				key, n := []string{"", "a.a", "a.b", "s0.b", "s1", "s2.s3"}[i/2], int64(i%2)
				got := map[string]outcome{}
				for _, fanOut := range config.FanOuts {
					for _, leg := range fanOut.Route(key, fieldMap{"n": n}) {
						for _, site := range leg.Sites {
							equal(t, got[site], outcome{})
							got[site] = outcome{leg.Lane, leg.OnDemand}
							checkForeseen(t, topology, siteName(origin), site, leg)
						}
					}
				}
				if equal(t, got, enumerate(rules, origin, key, n)); t.Failed() {
					t.Fatalf("from s%d with key %q and n = %d in\n%s", origin, key, n, text)
				}
			}
		}
	}
}

// checkForeseen wants Legs, Lanes and Origins to allow for what Route did.
func checkForeseen(t *testing.T, topology *Topology, origin, site string, leg Leg) {
	t.Helper()
	config := topology.SiteConfig(origin)
	all, onDemand := topology.Origins(site, "/", "x")
	inLegs := slices.ContainsFunc(config.FanOuts[0].Legs(), func(l Leg) bool {
		return l.Lane == leg.Lane && slices.Contains(l.Sites, site) && (l.OnDemand || !leg.OnDemand)
	})
	if !inLegs || !slices.Contains(config.Lanes, Lane{Name: leg.Lane}) || !slices.Contains(all, origin) || leg.OnDemand && !slices.Contains(onDemand, origin) {
		t.Errorf("%s gets %+v, but legs are %v and its origins %v, %v", site, leg, config.FanOuts[0].Legs(), all, onDemand)
	}
}

func TestOriginsHonourHopsAndDemand(t *testing.T) {
	topology := mustParse(t, trio+`
federation = [{ exchange = "x", from = "a", to = "b" }, { exchange = "x", from = "b", to = "c", max_hops = 1, demand = true }]`+topicX)
	for site, want := range map[string]string{"a": "[] []", "b": "[a] []", "c": "[b] [b]"} {
		equal(t, fmt.Sprint(topology.Origins(site, "/", "x")), want)
	}
}

type untouchable struct{}

func (untouchable) Field(string) any { panic("the fields were read") }

func TestRouteAllocatesNothingAndSparesTheFields(t *testing.T) {
	for _, fanOut := range retail(t).SiteConfig("shop-01").FanOuts {
		var legs []Leg
		equal(t, testing.AllocsPerRun(10, func() { legs = fanOut.Route("sale.eu", untouchable{}) }), 0)
		equal(t, legs[0].Sites, []string{"london", "newyork"})
	}
}

func BenchmarkRouteByKey(b *testing.B) {
	fanOut := mustParse(b, fullMesh(500)+"keys = 'sale.#'").SiteConfig("s1").FanOuts[0]
	for b.Loop() {
		fanOut.Route("sale.eu.paris", nil)
	}
}
