package network

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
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

// LinkRule joins each site of one set to each of another. The pairs are never listed: a full mesh
// would have sites squared of them.
type LinkRule struct {
	Line     int // 0 for the rule that stands in when the file has none
	ends     [2]SiteSet
	Settings Link
}

// Links are all the links of one topology.
type Links struct {
	Rules  []*LinkRule // in the order of the file
	sites  *Sites
	bySite [][]*LinkRule // cheapest first
}

// NoLinks are those of a topology without sites.
func NoLinks() *Links { return &Links{sites: &Sites{}} }

// Of returns a site's links, sorted by peer. Two sites that both lack an address have none.
func (l *Links) Of(site string) []Link {
	from, found := l.sites.Find(site)
	if !found {
		return nil
	}
	var links []Link
	l.Each(from, func(peer int, rule *LinkRule) { links = append(links, l.linkTo(peer, rule)) })
	slices.SortFunc(links, func(a, b Link) int { return cmp.Compare(a.Peer, b.Peer) })
	return links
}

// Between returns the link from a to b, if there is one.
func (l *Links) Between(a, b string) (Link, bool) {
	from, foundFrom := l.sites.Find(a)
	to, foundTo := l.sites.Find(b)
	if !foundFrom || !foundTo || from == to || !l.sites.Addressed.Has(from) && !l.sites.Addressed.Has(to) {
		return Link{}, false
	}
	for _, rule := range l.bySite[from] {
		if rule.ends[0].Has(from) && rule.ends[1].Has(to) || rule.ends[1].Has(from) && rule.ends[0].Has(to) {
			return l.linkTo(to, rule), true
		}
	}
	return Link{}, false
}

// LongestDelay is the greatest max_delay of any link.
func (l *Links) LongestDelay() (longest time.Duration) {
	for _, rule := range l.Rules {
		longest = max(longest, rule.Settings.MaxDelay)
	}
	return longest
}

func (l *Links) linkTo(peer int, rule *LinkRule) Link {
	link := rule.Settings
	link.Peer = l.sites.all[peer].Name
	return link
}

// Each visits each of a site's peers once, with the rule that holds for the pair.
func (l *Links) Each(site int, visit func(peer int, rule *LinkRule)) {
	l.eachAmong(site, l.sites.Everyone, visit)
}

func (l *Links) eachAmong(site int, peers SiteSet, visit func(peer int, rule *LinkRule)) {
	var openWords, foundWords [MaxSites / 64]uint64
	open, found := SiteSet(openWords[:copy(openWords[:], peers)]), SiteSet(foundWords[:len(peers)])
	open.Remove(site)
	if !l.sites.Addressed.Has(site) {
		for i := range open {
			open[i] &= l.sites.Addressed[i]
		}
	}
	for _, rule := range l.bySite[site] {
		for side, end := range rule.ends {
			if !end.Has(site) {
				continue
			}
			for i, word := range rule.ends[1-side] {
				found[i] = word & open[i]
				open[i] &^= word
			}
			for peer := range found.All() {
				visit(peer, rule)
			}
		}
	}
}

// Links reads the [[link]] entries.
func (r *Reader) Links(entries []tomlfile.Value) *Links {
	links := &Links{sites: r.Sites, bySite: make([][]*LinkRule, r.Len())}
	for _, entry := range entries {
		if rule := r.readLink(entry); rule != nil {
			links.Rules = append(links.Rules, rule)
		}
	}
	if len(entries) == 0 {
		links.Rules = []*LinkRule{{ends: [2]SiteSet{r.Addressed, r.Everyone}, Settings: Link{Cost: 1}}}
	}
	for _, rule := range slices.SortedStableFunc(slices.Values(links.Rules), func(a, b *LinkRule) int { return cmp.Compare(a.Settings.Cost, b.Settings.Cost) }) {
		for site := range rule.ends[0].Union(rule.ends[1]).All() {
			links.bySite[site] = append(links.bySite[site], rule)
		}
	}
	return links
}

func (r *Reader) readLink(entry tomlfile.Value) *LinkRule {
	if !entry.Table("between", "cost", "bandwidth", "metered", "transport", "stripes", "max_delay") {
		return nil
	}
	rule := &LinkRule{Line: entry.Line(), Settings: Link{Cost: 1}}
	if cost, ok := entry.Get("cost").Int(1, maxCost); ok {
		rule.Settings.Cost = int(cost)
	}
	rule.Settings.BitsPerSecond = field.Positive(entry.Get("bandwidth"), tomlfile.Value.Bandwidth)
	rule.Settings.Metered, _ = entry.Get("metered").Bool()
	if transport, _ := entry.Get("transport").Choice("auto", "quic", "tcp"); transport != "auto" {
		rule.Settings.Transport = transport
	}
	if stripes, ok := entry.Get("stripes").Int(1, maxStripes); ok {
		rule.Settings.Stripes = int(stripes)
		if stripes > 1 && rule.Settings.Transport == "tcp" {
			entry.Get("stripes").Report("a link over TCP is one connection", `remove "stripes", or let "transport" be "auto"`)
		}
	}
	if rule.Settings.MaxDelay = field.Positive(entry.Get("max_delay"), tomlfile.Value.Duration); rule.Settings.MaxDelay > maxLinkDelay {
		entry.Get("max_delay").Report(`"max_delay" can be at most "10m"`, `a few seconds, such as "5s", save nearly as much`)
	}

	between := entry.Require("between", `["edge", "hub"]`)
	ends := between.List()
	if len(ends) != len(rule.ends) {
		if between.Exists() {
			between.Report(`"between" takes exactly two site sets`, `write ["a", "b"], or [["a", "b"], "c"] to link both a and b to c`)
		}
		return nil
	}
	rule.ends = [2]SiteSet{r.Set(ends[0]), r.Set(ends[1])}
	if rule.ends[0] == nil || rule.ends[1] == nil {
		return nil
	}
	if both := rule.ends[0].Union(rule.ends[1]); !both.Overlaps(r.Addressed) {
		between.Report("neither end of this link can be dialled: there is no address for "+r.List(both),
			"give one end an address, or link both to a relay")
	}
	return rule
}
