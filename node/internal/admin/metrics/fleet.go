package metrics

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/federation"
)

// The other sites share this many rows of each list, so that series stay bounded however large the network. Their totals cover the rest.
const (
	fleetRows = 4000
	leastRows = 2 // for each site
)

// writeFleet gives every series the label of its site. A problem has that of the site at fault.
func (s snapshot) writeFleet(out writer) {
	problems := map[string][]federation.Problem{}
	for _, p := range s.Problems {
		if site := cmp.Or(p.Site, s.Site); !p.Stale {
			problems[site] = append(problems[site], p)
		}
	}
	for site, own := range problems {
		writeProblems(out.at(site), own)
	}
	here := out.at(s.Site)
	writeInfo(here, s.Network, s.Figures.Report.Release)
	s.writeOwnReport(here)
	writeAge(here, &s.Figures.Report)
	rows := max(fleetRows/max(len(s.Sites), 1), leastRows)
	for _, site := range s.Sites {
		there := out.at(site.Name)
		if writeSite(there, site); site.Report != nil {
			writeInfo(there, s.Network, site.Report.Release)
			writeReport(there, firstRows(*site.Report, rows))
			writeAge(there, site.Report)
		}
	}
}

func writeSite(out writer, site federation.SiteStatus) {
	out.gauge("site_up", "1 while a working path leads to the site.")(oneIf(site.State == "alive"))
	out.gauge("site_health", "1 for the health that the site has.", "health")(1, site.Health)
	if site.OfflineSeconds > 0 {
		out.gauge("site_offline_seconds", "How long the site may be out of reach.")(site.OfflineSeconds)
	}
	if site.TopologyVersion > 0 {
		out.gauge("topology_version", versionHelp)(float64(site.TopologyVersion))
	}
}

func writeAge(out writer, r *federation.SiteReport) {
	out.gauge("report_age_seconds", "How old the site's figures are.")(r.AgeSeconds)
}

// firstRows counts on a report having what matters most first, and takes the fullest backlogs in case it was asked for whole.
func firstRows(r federation.SiteReport, rows int) federation.SiteReport {
	if len(r.Backlogs) > rows {
		r.Backlogs = slices.SortedStableFunc(slices.Values(r.Backlogs), func(a, b federation.Backlog) int { return cmp.Compare(b.Messages, a.Messages) })[:rows]
	}
	r.Links, r.Queues = r.Links[:min(len(r.Links), rows)], r.Queues[:min(len(r.Queues), rows)]
	return r
}
