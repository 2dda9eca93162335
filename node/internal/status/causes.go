package status

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// maxEffects bounds the observations that a problem lists beside its own.
const maxEffects = 16

// cause is what several observations have in common. Its code is the one that best describes it.
type cause struct {
	site    string // at fault
	code    Code
	subject federation.Subject
	stale   bool
}

// causes traces what all sites have observed back to what is wrong.
type causes struct {
	self     string
	topology *topology.Topology
	sites    map[string]*federation.SiteStatus

	known     map[siteCode]federation.Problem // a fresh observation of each code about each site
	peers     map[siteCode]map[string]bool    // for a code that is about a link, the other ends
	liveLinks map[string]int                  // a cache
}

type siteCode struct {
	site string
	code Code
}

func isAbsence(c Code) bool {
	return c == LinkDown || c == DestinationUnreachable || c == SiteUnreachable
}

func isStall(c Code) bool {
	return c == LinkStalled || c == RouteStalled || c == SiteSilent || c == DestinationFull
}

// isMutual reports whether each end of a link raises the code about the other.
func isMutual(c Code) bool {
	return c == LinkDown || c == LinkPaused || c == LinkCapped || c == TCPFallback || c == ClockSkew
}

// MergeByCause turns the observations of this site and of the reports into one problem for each cause, about the site at fault.
func (s *Status) MergeByCause(t *topology.Topology) {
	c := &causes{
		self: s.Site, topology: t, sites: s.sitesByName(),
		known: map[siteCode]federation.Problem{}, peers: map[siteCode]map[string]bool{}, liveLinks: map[string]int{},
	}
	for _, site := range c.sites {
		if isLost(site) && site.Behind == "" && site.HeardSeconds != nil && !site.Away && (c.sites[s.Site] == nil || !c.sites[s.Site].Away) {
			s.raiseUnreachable(site)
		}
	}
	observed := c.current(c.unfold(s.Problems), s.awayLinks())
	for _, p := range observed {
		c.note(p)
	}
	var order []cause
	groups := map[cause][]federation.Problem{}
	for _, p := range observed {
		key := c.of(p)
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], p)
	}
	cutOff := map[string][]string{}
	for _, site := range s.Sites {
		cutOff[site.Behind] = append(cutOff[site.Behind], site.Name)
	}
	s.Problems = make([]federation.Problem, 0, len(order))
	for _, key := range order {
		p := c.merge(key, groups[key])
		if slices.ContainsFunc(groups[key], func(p federation.Problem) bool { return isAbsence(p.Code) }) {
			p.CutOff = cutOff[p.Site]
		}
		s.Problems = append(s.Problems, p)
	}
	slices.SortStableFunc(s.Problems, func(a, b federation.Problem) int {
		return cmp.Or(cmp.Compare(b.ForSeconds, a.ForSeconds), cmp.Compare(a.Site, b.Site))
	})
}

func (c *causes) note(p federation.Problem) {
	if p.Stale {
		return
	}
	key := siteCode{p.Site, p.Code}
	if _, known := c.known[key]; !known && (p.Code != LimitReached || p.Name == "disk") { // no other limit holds up links
		c.known[key] = p
	}
	if isMutual(p.Code) && !isLost(c.sites[p.Site]) {
		for _, ends := range [][2]string{{p.Site, p.ReportedBy}, {p.ReportedBy, p.Site}} {
			if key = (siteCode{ends[0], p.Code}); c.peers[key] == nil {
				c.peers[key] = map[string]bool{}
			}
			c.peers[key][ends[1]] = true
		}
	}
}

// firstOf finds the first of some codes that is true of a site.
func (c *causes) firstOf(site string, codes ...Code) (found cause, ok bool) {
	for _, code := range codes {
		if p, ok := c.known[siteCode{site, code}]; ok {
			return itself(p), true
		}
	}
	return found, false
}

// itself is the cause of an observation that nothing else explains. Sites that say the same of one site, for whichever lane, mean one thing.
func itself(p federation.Problem) cause {
	key := cause{p.Site, p.Code, federation.Subject{Vhost: p.Vhost, Queue: p.Queue, Name: p.Name}, p.Stale}
	switch p.Code {
	case OutsideDown, TransformPaused:
		key.subject.Lane = p.Lane
	case TopologySuperseded:
		key.site = "" // every site has it, and none is at fault
	}
	return key
}

func (c *causes) of(p federation.Problem) cause {
	absence, stall := isAbsence(p.Code), isStall(p.Code)
	if !absence && !stall && !isMutual(p.Code) {
		return itself(p)
	}
	// The site that noticed may be the one at fault.
	if own, ok := c.firstOf(p.ReportedBy, SiteRetired, SiteRevoked); ok && absence {
		return own
	}
	if own, ok := c.firstOf(p.ReportedBy, NoQuorum, DiskFailing, DiskStalled); ok && stall && p.Code != DestinationFull {
		return own
	}
	name := p.Site
	if p.Code == RouteStalled && c.sites[p.Peer] != nil {
		name = p.Peer
	}
	switch site := c.sites[name]; {
	case isLost(site) && (absence || stall):
		if key, ok := c.firstOf(firstLost(site), SiteRevoked, JoinConflict); ok {
			return key
		}
		return cause{site: firstLost(site), code: LinkDown}
	case stall:
		return c.ofStall(p, name)
	case isMutual(p.Code):
		return c.ofLink(p)
	}
	return itself(p)
}

// ofStall explains why a site within reach takes nothing.
func (c *causes) ofStall(p federation.Problem, site string) cause {
	if key, ok := c.firstOf(site, NoQuorum, DiskFailing, DiskStalled, DiskFull, LimitReached); ok {
		return key
	}
	if key, ok := c.firstOf(site, QueueFull); ok && (p.Code == DestinationFull && p.Peer == site || p.Code == RouteStalled && p.Site == site) {
		return key
	}
	if paused, ok := c.known[siteCode{site, LinkPaused}]; ok && p.Code == RouteStalled {
		return c.ofLink(paused)
	}
	return cause{site: site, code: LinkStalled}
}

// ofLink blames one end for what both say of each other.
func (c *causes) ofLink(p federation.Problem) cause {
	ends := []string{p.Site, p.ReportedBy}
	for _, end := range ends {
		if key, ok := c.firstOf(end, ClockUnset); ok && p.Code == ClockSkew {
			return key
		}
	}
	// An operator changes one link at a time, and that is shown at the end with fewer links. Any other
	// fault lies with the end that has it on most of its links. With nothing to choose, it is the far end.
	byOperator := p.Code == LinkPaused || p.Code == LinkCapped
	blame := func(end string) int {
		if byOperator {
			return -c.liveLinksOf(end)
		}
		return 2*len(c.peers[siteCode{end, p.Code}]) - c.liveLinksOf(end)
	}
	far := map[bool]int{true: 1}
	slices.SortFunc(ends, func(a, b string) int {
		return cmp.Or(cmp.Compare(blame(b), blame(a)), cmp.Compare(far[b != c.self], far[a != c.self]), cmp.Compare(b, a))
	})
	if isLost(c.sites[p.Site]) {
		ends = []string{p.Site, p.ReportedBy}
	}
	key := cause{site: ends[0], code: p.Code}
	if byOperator {
		key.subject.Peer = ends[1]
	}
	return key
}

func (c *causes) liveLinksOf(name string) int {
	count, known := c.liveLinks[name]
	if !known {
		for _, link := range c.topology.Links(name) {
			if peer := c.sites[link.Peer]; peer != nil && peer.State == alive {
				count++
			}
		}
		c.liveLinks[name] = count
	}
	return count
}

// merge makes one problem of the observation that says most, and lists the others as its effects.
func (c *causes) merge(key cause, group []federation.Problem) federation.Problem {
	first := map[bool]int{false: 1}
	slices.SortStableFunc(group, func(a, b federation.Problem) int {
		return cmp.Or(cmp.Compare(first[a.Site == key.site], first[b.Site == key.site]), cmp.Compare(first[a.Code == key.code], first[b.Code == key.code]),
			cmp.Compare(rank(a.Code), rank(b.Code)), cmp.Compare(first[a.ReportedBy == a.Site], first[b.ReportedBy == b.Site]), cmp.Compare(b.ForSeconds, a.ForSeconds))
	})
	p := group[0]
	if key.site != "" && p.Site != key.site {
		p.Site, p.Peer = key.site, p.Site
	} else if isMutual(p.Code) && !isLost(c.sites[p.Site]) {
		p.Peer = p.ReportedBy
	}
	if site := c.sites[p.Site]; isAbsence(p.Code) && isLost(site) && site.HeardSeconds != nil {
		p.ForSeconds = min(p.ForSeconds, *site.HeardSeconds) // one of its links may have been down for longer
	}
	var repeats []federation.Problem
	told := map[Code]bool{p.Code: true}
	for i, each := range group {
		if each.ReportedBy != p.Site && (i == 0 || each.Code != SiteUnreachable) {
			p.NoticedBy = append(p.NoticedBy, each.ReportedBy)
		}
		switch {
		case i == 0 || each.Code == SiteUnreachable: // which adds nothing to any other word
		case told[each.Code]:
			repeats = append(repeats, each)
		default:
			told[each.Code], p.Effects = true, append(p.Effects, each)
		}
	}
	slices.Sort(p.NoticedBy)
	p.NoticedBy = slices.Compact(p.NoticedBy)
	p.Effects = append(p.Effects, repeats[:min(len(repeats), max(maxEffects-len(p.Effects), 0))]...)
	slices.SortStableFunc(p.Effects, func(a, b federation.Problem) int { return cmp.Compare(rank(a.Code), rank(b.Code)) })
	return p
}
