package status

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// Away is the health of a site that is out of reach within its offline time.
const Away = "away"

const alive = "alive"

// isLost reports whether a site has joined and is out of reach.
func isLost(site *federation.SiteStatus) bool {
	return site != nil && site.State != alive && site.State != federation.NotInstalled
}

func (s *Status) sitesByName() map[string]*federation.SiteStatus {
	sites := make(map[string]*federation.SiteStatus, len(s.Sites))
	for i := range s.Sites {
		sites[s.Sites[i].Name] = &s.Sites[i]
	}
	return sites
}

func isRelay(t *topology.Topology, name string) bool {
	site, _ := t.Site(name)
	return site.Relay
}

func offlineSeconds(t *topology.Topology, name string) float64 {
	site, _ := t.Site(name)
	return site.Offline.Seconds()
}

// FindAbsences works out which lost sites are only behind a lost relay. For each of the others that may be offline it adds a problem,
// so that Onsets dates the absence and a restart does not renew its time. ExcuseAbsences removes those again.
func (s *Status) FindAbsences(t *topology.Topology) {
	sites, ownTime := s.sitesByName(), s.ownOfflineSeconds(t)
	matters := ownTime > 0
	for _, declared := range t.Sites() {
		if site := sites[declared.Name]; site != nil {
			site.OfflineSeconds = declared.Offline.Seconds()
			matters = matters || isLost(site) && (declared.Relay || declared.Offline > 0)
		}
	}
	if !matters {
		return
	}
	leadsThere := func(link topology.Link) bool {
		return link.Peer == s.Site || sites[link.Peer] != nil && sites[link.Peer].State == alive && isRelay(t, link.Peer)
	}
	var relays []*federation.SiteStatus
	placed := map[string]bool{}
	for i := range s.Sites {
		site := &s.Sites[i]
		if placed[site.Name] = !isLost(site) || slices.ContainsFunc(t.Links(site.Name), leadsThere); !isLost(site) || !placed[site.Name] {
			continue
		}
		if isRelay(t, site.Name) {
			relays = append(relays, site)
		}
		if max(site.OfflineSeconds, ownTime) > 0 {
			s.raiseUnreachable(site)
		}
	}
	for ; len(relays) > 0; relays = relays[1:] {
		for _, link := range t.Links(relays[0].Name) {
			if site := sites[link.Peer]; site != nil && !placed[site.Name] {
				if placed[site.Name], site.Behind = true, firstLost(relays[0]); isRelay(t, site.Name) {
					relays = append(relays, site)
				}
			}
		}
	}
}

// firstLost names the site whose absence explains that of a lost one: the relay that it is behind, or else itself.
func firstLost(site *federation.SiteStatus) string {
	if site.Behind != "" {
		return site.Behind
	}
	return site.Name
}

func (s *Status) raiseUnreachable(site *federation.SiteStatus) {
	p := s.Raise(SiteUnreachable, "no working path leads to %s", site.Name)
	if p.Site, p.ReportedBy = site.Name, s.Site; site.HeardSeconds != nil {
		p.ForSeconds = *site.HeardSeconds
	}
}

// ownOfflineSeconds is this site's offline time while it is the one that is cut off, and otherwise 0.
// It is cut off if no link to a relay is up, or no link at all where it has none to a relay.
func (s *Status) ownOfflineSeconds(t *topology.Topology) float64 {
	seconds := offlineSeconds(t, s.Site)
	if seconds == 0 {
		return 0
	}
	toRelay := func(link federation.LinkStatus) bool { return isRelay(t, link.Peer) }
	hasRelay := slices.ContainsFunc(s.Links, toRelay)
	if slices.ContainsFunc(s.Links, func(link federation.LinkStatus) bool { return link.State != "down" && (toRelay(link) || !hasRelay) }) {
		return 0
	}
	return seconds
}

// ExcuseAbsences takes out the problems that an offline time allows, and marks their sites, links and backlogs as away. The problems must have been dated.
func (s *Status) ExcuseAbsences(t *topology.Topology) {
	sites, ownTime, excused := s.sitesByName(), s.ownOfflineSeconds(t), map[string]bool{}
	for _, p := range s.Problems {
		if site := sites[p.Site]; p.Code == SiteUnreachable && site != nil {
			site.HeardSeconds, site.Away = new(p.ForSeconds), p.ForSeconds < site.OfflineSeconds
			excused[site.Name] = site.Away || p.ForSeconds < ownTime
			if self := sites[s.Site]; self != nil && p.ForSeconds < ownTime {
				self.Away = true
			}
		}
	}
	for _, site := range sites {
		if site.Behind != "" {
			site.Away, excused[site.Name] = sites[site.Behind].Away, excused[site.Behind]
		}
	}
	expected := map[string]bool{} // links that may be down
	s.Problems = slices.DeleteFunc(s.Problems, func(p federation.Problem) bool {
		if p.Code != LinkDown && p.Code != DestinationUnreachable {
			return p.Code == SiteUnreachable
		}
		// A site that may lose all its links may also lose one, and needs a moment when it comes back.
		allowed := excused[p.Site] || !isLost(sites[p.Site]) && p.ForSeconds < max(offlineSeconds(t, p.Site), offlineSeconds(t, s.Site))
		expected[p.Site] = expected[p.Site] || allowed && p.Code == LinkDown
		return allowed
	})
	for i := range s.Links {
		s.Links[i].Away = expected[s.Links[i].Peer]
	}
	for _, backlogs := range [][]federation.Backlog{s.Backlogs, s.Relayed} {
		for i := range backlogs {
			backlogs[i].Away = excused[backlogs[i].To]
		}
	}
}
