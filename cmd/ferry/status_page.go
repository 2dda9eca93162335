package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// In a network of more than largeNetwork sites, a table has at most fewRows, and a longer one keeps only those worth a look.
const (
	largeNetwork = 10
	fewRows      = 5
)

// statusPage writes a status so that it fits a terminal.
type statusPage struct {
	out                 io.Writer
	width               int
	allRows, allColumns bool
}

func (p statusPage) paragraph(format string, args ...any) {
	fmt.Fprintln(p.out)
	output.Wrap(p.out, p.width, "", "", fmt.Sprintf(format, args...))
}

func (p statusPage) print(title string, s node.Status, except string) {
	output.Wrap(p.out, p.width, "", "", title)
	if slices.ContainsFunc(s.Sites, func(site federation.SiteStatus) bool { return site.Name == s.Site && site.Away }) {
		fmt.Fprintln(p.out, "This site is cut off, and still within its offline time.")
	}
	if len(s.Sites) > 1 {
		output.Wrap(p.out, p.width, "", "", healthSummary(s.Sites))
	}
	switch {
	case len(s.Problems) > 0 && except != "":
		p.problems(s.Problems, "") // with --site, the status may be that site's own
	case len(s.Problems) > 0:
		p.problems(s.Problems, s.Site)
	case slices.ContainsFunc(s.Sites, func(site federation.SiteStatus) bool { return site.Health == "unknown" }):
		fmt.Fprintln(p.out, "No problems are known, but some sites have not reported.")
	default:
		fmt.Fprintln(p.out, "No problems.")
	}
	p.tables(s, except)
	if names := shortenedReports(s.Sites); len(names) > 0 {
		p.paragraph("The report from %s was shortened. All its problems are counted; 'ferry status --site NAME' lists every problem and backlog.", someOf(names))
	}
	for _, each := range []struct {
		count        int64
		noun, format string
	}{
		{s.Parked, "message", "Parked: %s; see 'ferry parked'."},
		{s.OutsideWaiting, "message", "From outside brokers: %s, waiting for room in a backlog."},
		{s.ParkedDropped, "parked message", "Overflowed: %s, dropped to make room for newer ones."},
		{s.Discarded, "parked message", "Discarded: %s, by 'ferry parked discard'."},
		{s.Unrouted, "message", "Unrouted: %s matched no binding; these are counted, not parked."},
	} {
		if each.count > 0 {
			p.paragraph(each.format, output.Count(each.count, each.noun))
		}
	}
}

// statusTable has the rows that are worth a look first.
type statusTable struct {
	*output.Table
	noun         string
	notable      int
	spareColumns int // the last ones, which only --all is sure to show
}

const everyRow = 1 << 30

func (p statusPage) tables(s node.Status, except string) {
	most := mostRows
	if len(s.Sites) > largeNetwork {
		most = fewRows
	}
	putWorstFirst(&s, most)
	var hidden []string
	for _, t := range []statusTable{
		{replicasTable(s.Replicas), "replica", everyRow, 0},
		{sitesTable(s), "site", everyRow, 3},
		{linksTable(s.Links), "link", countNotableLinks(s), 3},
		backlogTable(s.Backlogs),
		{remoteBacklogTable(s.Sites, except), "remote backlog", everyRow, 1},
		{relayTable(s.Relayed), "relayed lane", everyRow, 1},
		arrivalsTable(s.Arrivals),
		{queuesTable(s.Queues), "queue", everyRow, 0},
		{transformsTable(s), "transform", everyRow, 0},
	} {
		if !p.allRows && t.Len() > most {
			hidden = append(hidden, output.Count(t.Truncate(min(t.notable, most)), t.noun))
		}
		if !p.allColumns {
			t.Fit(p.width, t.spareColumns)
		}
		t.Print(p.out, "\n")
	}
	if len(hidden) > 0 {
		p.paragraph("Not shown: %s; --all lists them.", strings.Join(hidden, ", "))
	}
}

// countNotableLinks leaves out those to lost sites, of which the problems and the sites have told.
func countNotableLinks(s node.Status) (count int) {
	rank := linkRank(s.Sites)
	for _, link := range s.Links {
		if rank(link) == 0 {
			count++
		}
	}
	return count
}

func linkRank(sites []federation.SiteStatus) func(federation.LinkStatus) int {
	alive := map[string]bool{}
	for _, site := range sites {
		alive[site.Name] = site.State == "alive"
	}
	return func(link federation.LinkStatus) int {
		switch {
		case link.NotInstalled:
			return 3
		case link.State == "up" && !link.Stalled:
			return 2
		case link.Away || !alive[link.Peer]:
			return 1
		}
		return 0
	}
}

var healthOrder = []string{"critical", "warning", "unknown", "away", "ok", federation.NotInstalled}

// putWorstFirst orders the lists that may be cut short. Among sites of one health, those longest out of reach or on an old version come first.
func putWorstFirst(s *node.Status, most int) {
	absence := func(site federation.SiteStatus) float64 { return *cmp.Or(site.HeardSeconds, new(0.0)) }
	slices.SortStableFunc(s.Sites, func(a, b federation.SiteStatus) int {
		return cmp.Or(cmp.Compare(slices.Index(healthOrder, a.Health), slices.Index(healthOrder, b.Health)),
			cmp.Compare(absence(b), absence(a)), cmp.Compare(a.TopologyVersion, b.TopologyVersion))
	})
	rank := linkRank(s.Sites)
	slices.SortStableFunc(s.Links, func(a, b federation.LinkStatus) int { return cmp.Compare(rank(a), rank(b)) })
	slices.SortStableFunc(s.Backlogs, worstBacklogFirst)
	slices.SortStableFunc(s.Relayed, worstBacklogFirst)
	if len(s.Queues) > most {
		slices.SortStableFunc(s.Queues, func(a, b node.QueueStatus) int { return cmp.Compare(b.Ready+b.Waiting, a.Ready+a.Waiting) })
	}
}

func healthSummary(sites []federation.SiteStatus) string {
	counts := map[string]int{}
	for _, site := range sites {
		counts[site.Health]++
	}
	var parts []string
	for _, health := range healthOrder {
		if counts[health] > 0 {
			parts = append(parts, fmt.Sprint(counts[health], " ", health))
		}
	}
	return fmt.Sprintf("%d sites: %s.", len(sites), strings.Join(parts, ", "))
}
