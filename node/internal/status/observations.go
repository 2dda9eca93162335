package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
)

// awayLinks names the sites to which some site in reach has a link that may be down.
func (s *Status) awayLinks() map[string]bool {
	away := map[string]bool{}
	note := func(links []federation.LinkStatus) {
		for _, link := range links {
			away[link.Peer] = away[link.Peer] || link.Away
		}
	}
	note(s.Links)
	for _, site := range s.Sites {
		if site.Report != nil && !site.Report.Stale {
			note(site.Report.Links)
		}
	}
	return away
}

// unfold gives each site that a short report only names an observation of its own.
func (c *causes) unfold(problems []federation.Problem) (all []federation.Problem) {
	for _, p := range problems {
		p.ReportedBy = cmp.Or(p.ReportedBy, c.self)
		p.Site = cmp.Or(p.Site, p.ReportedBy)
		sites, seconds := p.MoreSites, p.MoreSeconds
		p.MoreSites, p.MoreSeconds, p.NoticedBy, p.Effects, p.CutOff = nil, nil, nil, nil, nil
		for i, site := range sites {
			if site == p.Site || c.sites[site] == nil || p.More <= 0 {
				continue
			}
			other := federation.Problem{Code: p.Code, Severity: p.Severity, Site: site, ReportedBy: p.ReportedBy, AgeSeconds: p.AgeSeconds, Stale: p.Stale, ForSeconds: p.ForSeconds}
			other.Message = fmt.Sprintf("%s reports this about %s; 'ferry status --site %[1]s' has its words", p.ReportedBy, site)
			if i < len(seconds) {
				other.ForSeconds = seconds[i] + p.AgeSeconds
			}
			if p.Code == RouteStalled {
				other.Peer = p.Peer
			}
			all, p.More = append(all, other), p.More-1
		}
		all = append(all, p)
	}
	return all
}

// outdatedAfter is how many seconds older than other word an observation must be to yield to it.
const outdatedAfter = 10.0

// current leaves out what a site said of its way to others, where there is better word. A site's neighbours know best whether it is away.
func (c *causes) current(observed []federation.Problem, awayLinks map[string]bool) []federation.Problem {
	down, overdue := map[[2]string]bool{}, map[string]bool{}
	for _, p := range observed {
		if p.Code == LinkDown && !p.Stale {
			down[[2]string{p.ReportedBy, p.Site}], overdue[p.Site] = true, true
		}
	}
	for name, site := range c.sites {
		if isLost(site) && site.Behind == "" && site.OfflineSeconds > 0 {
			site.Away = awayLinks[name] || site.Away && !overdue[name]
		}
	}
	for _, site := range c.sites {
		if site.Behind != "" {
			site.Away = c.sites[site.Behind].Away
		}
	}
	return slices.DeleteFunc(observed, func(p federation.Problem) bool {
		site := c.sites[p.Site]
		switch {
		case !isAbsence(p.Code) && !isStall(p.Code) && !isMutual(p.Code):
			return false
		case p.Stale || site == nil:
			return p.Stale || p.ReportedBy != c.self
		case isLost(site):
			return site.Away || awayLinks[firstLost(site)] && !overdue[firstLost(site)]
		case p.Code == LinkDown:
			return !down[[2]string{p.Site, p.ReportedBy}] && c.hasReportedSince(site, p.AgeSeconds-outdatedAfter)
		}
		return isAbsence(p.Code) && p.AgeSeconds > outdatedAfter
	})
}

func (c *causes) hasReportedSince(site *federation.SiteStatus, ageSeconds float64) bool {
	return site.Name == c.self && ageSeconds > 0 || site.Report != nil && !site.Report.Stale && site.Report.AgeSeconds < ageSeconds
}
