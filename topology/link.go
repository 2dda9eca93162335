package topology

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// maxCost keeps the longest path's cost within 32 bits.
const maxCost = 1_000_000

// maxStripes bounds the memory of one link.
const maxStripes = 256

// maxLinkDelay bounds how much later a stalled path may be noticed.
const maxLinkDelay = 10 * time.Minute

// Link is one site's view of its connection to a peer.
type Link struct {
	Peer          string
	Cost          int
	BitsPerSecond int64 // 0: no cap
	Metered       bool
	Transport     string        // "quic" or "tcp"; empty: whichever works, QUIC first
	Stripes       int           // the most QUIC connections; 0: the default
	MaxDelay      time.Duration // how long messages that are not urgent may wait to share a packet
}

// linkRule joins each site of one set to each of another. The pairs are never listed: a full mesh
// would have sites squared of them.
type linkRule struct {
	line     int // 0 for the rule that stands in when the file has none
	ends     [2]siteSet
	settings Link
}

// Links returns a site's links, sorted by peer. Two sites that both lack an address have none.
func (t *Topology) Links(site string) []Link {
	from, found := t.find(site)
	if !found {
		return nil
	}
	var links []Link
	t.eachLink(from, func(peer int, rule *linkRule) { links = append(links, t.linkTo(peer, rule)) })
	slices.SortFunc(links, func(a, b Link) int { return cmp.Compare(a.Peer, b.Peer) })
	return links
}

// Link returns the link from a to b, if there is one.
func (t *Topology) Link(a, b string) (Link, bool) {
	from, foundFrom := t.find(a)
	to, foundTo := t.find(b)
	if !foundFrom || !foundTo || from == to || !t.addressed.has(from) && !t.addressed.has(to) {
		return Link{}, false
	}
	for _, rule := range t.linksAt[from] {
		if rule.ends[0].has(from) && rule.ends[1].has(to) || rule.ends[1].has(from) && rule.ends[0].has(to) {
			return t.linkTo(to, rule), true
		}
	}
	return Link{}, false
}

// LongestDelay is the greatest max_delay of any link.
func (t *Topology) LongestDelay() (longest time.Duration) {
	for _, rule := range t.links {
		longest = max(longest, rule.settings.MaxDelay)
	}
	return longest
}

func (t *Topology) linkTo(peer int, rule *linkRule) Link {
	link := rule.settings
	link.Peer = t.sites[peer].Name
	return link
}

// eachLink visits each of a site's peers once, with the rule that holds for the pair.
func (t *Topology) eachLink(site int, visit func(peer int, rule *linkRule)) {
	t.eachLinkAmong(site, t.everyone, visit)
}

func (t *Topology) eachLinkAmong(site int, peers siteSet, visit func(peer int, rule *linkRule)) {
	var openWords, foundWords [maxSites / 64]uint64
	open, found := siteSet(openWords[:copy(openWords[:], peers)]), siteSet(foundWords[:len(peers)])
	open.remove(site)
	if !t.addressed.has(site) {
		for i := range open {
			open[i] &= t.addressed[i]
		}
	}
	for _, rule := range t.linksAt[site] {
		for side, end := range rule.ends {
			if !end.has(site) {
				continue
			}
			for i, word := range rule.ends[1-side] {
				found[i] = word & open[i]
				open[i] &^= word
			}
			for peer := range found.all() {
				visit(peer, rule)
			}
		}
	}
}

func (r *reader) readLinks(entries []tomlfile.Value) {
	for _, entry := range entries {
		r.readLink(entry)
	}
	if len(entries) == 0 {
		r.links = []*linkRule{{ends: [2]siteSet{r.addressed, r.everyone}, settings: Link{Cost: 1}}}
	}
	byCost := slices.Clone(r.links)
	slices.SortStableFunc(byCost, func(a, b *linkRule) int { return cmp.Compare(a.settings.Cost, b.settings.Cost) })
	r.linksAt = make([][]*linkRule, len(r.sites))
	for _, rule := range byCost {
		for site := range rule.ends[0].union(rule.ends[1]).all() {
			r.linksAt[site] = append(r.linksAt[site], rule)
		}
	}
}

func (r *reader) readLink(entry tomlfile.Value) {
	if !entry.Table("between", "cost", "bandwidth", "metered", "transport", "stripes", "max_delay") {
		return
	}
	rule := &linkRule{line: entry.Line(), settings: Link{Cost: 1}}
	if cost, ok := entry.Get("cost").Int(1, maxCost); ok {
		rule.settings.Cost = int(cost)
	}
	rule.settings.BitsPerSecond = positive(entry.Get("bandwidth"), tomlfile.Value.Bandwidth)
	rule.settings.Metered, _ = entry.Get("metered").Bool()
	if transport, _ := entry.Get("transport").Choice("auto", "quic", "tcp"); transport != "auto" {
		rule.settings.Transport = transport
	}
	if stripes, ok := entry.Get("stripes").Int(1, maxStripes); ok {
		rule.settings.Stripes = int(stripes)
		if stripes > 1 && rule.settings.Transport == "tcp" {
			entry.Get("stripes").Report("a link over TCP is one connection", `remove "stripes", or let "transport" be "auto"`)
		}
	}
	if rule.settings.MaxDelay = positive(entry.Get("max_delay"), tomlfile.Value.Duration); rule.settings.MaxDelay > maxLinkDelay {
		entry.Get("max_delay").Report(`"max_delay" can be at most "10m"`, `a few seconds, such as "5s", save nearly as much`)
	}

	between := entry.Require("between", `["edge", "hub"]`)
	ends := between.List()
	if len(ends) != len(rule.ends) {
		if between.Exists() {
			between.Report(`"between" takes exactly two site sets`, `write ["a", "b"], or [["a", "b"], "c"] to link both a and b to c`)
		}
		return
	}
	rule.ends = [2]siteSet{r.readSet(ends[0]), r.readSet(ends[1])}
	if rule.ends[0] == nil || rule.ends[1] == nil {
		return
	}
	if both := rule.ends[0].union(rule.ends[1]); !both.overlaps(r.addressed) {
		between.Report("neither end of this link can be dialled: there is no address for "+r.list(both),
			"give one end an address, or link both to a relay")
	}
	r.links = append(r.links, rule)
}
