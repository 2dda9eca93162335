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

// A large network fits a screen because similar problems share a row, and long tables are shortened.
const (
	mostAlike = 3
	mostRows  = 20
)

func healthSummary(sites []federation.SiteStatus) string {
	if len(sites) < 2 {
		return ""
	}
	counts := map[string]int{}
	for _, site := range sites {
		counts[site.Health]++
	}
	var parts []string
	for _, health := range []string{"critical", "warning", "unknown", "ok", federation.NotInstalled} {
		if counts[health] > 0 {
			parts = append(parts, fmt.Sprint(counts[health], " ", health))
		}
	}
	return fmt.Sprintf(" %d sites: %s.", len(sites), strings.Join(parts, ", "))
}

func ago(seconds float64, stale bool) string {
	if stale {
		return output.Seconds(seconds) + " ago (stale)"
	}
	return output.Seconds(seconds) + " ago"
}

// problemsTable expects problems of one code, and of one staleness, to be next to each other.
func problemsTable(problems []federation.Problem, all bool) *output.Table {
	rows := output.NewTable("PROBLEM", "SEVERITY", "SITE", "FOR", "SEEN BY", "CAUSE")
	for len(problems) > 0 {
		alike := 1
		for alike < len(problems) && problems[alike].Code == problems[0].Code && problems[alike].Stale == problems[0].Stale {
			alike++
		}
		size := alike
		if all || alike <= mostAlike {
			size = 1
		}
		for group := range slices.Chunk(problems[:alike], size) {
			addProblems(rows, group)
		}
		problems = problems[alike:]
	}
	return rows
}

// addProblems gives similar problems one row, with the cause of the oldest and the age of the oldest report.
func addProblems(rows *output.Table, group []federation.Problem) {
	var sites, reporters []string
	var age float64
	count := 0
	for _, p := range group {
		for _, site := range p.Sites() {
			sites = append(sites, cmp.Or(site, "-"))
		}
		reporters, age, count = append(reporters, p.ReportedBy), max(age, p.AgeSeconds), count+1+p.More
	}
	p := slices.MaxFunc(group, func(a, b federation.Problem) int { return cmp.Compare(a.ForSeconds, b.ForSeconds) })
	seenBy := someOf(reporters)
	if age > 0 {
		seenBy += ", " + ago(age, p.Stale)
	}
	if count > 1 {
		p.Code, p.Message = federation.Code(fmt.Sprintf("%s (%d)", p.Code, count)), "the oldest: "+p.Message
	}
	rows.Add(p.Code, p.Severity, someOf(sites), output.Seconds(p.ForSeconds), seenBy, p.Message)
}

func someOf(names []string) string {
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > mostAlike {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostAlike-1], ", "), len(names)-mostAlike+1)
	}
	return strings.Join(names, ", ")
}

func adviceTable(problems []federation.Problem) *output.Table {
	rows, told := output.NewTable("CODE", "WHAT TO DO"), map[federation.Code]bool{}
	for _, p := range problems {
		if !told[p.Code] && p.Action != "" {
			told[p.Code] = true
			rows.Add(p.Code, p.Action)
		}
	}
	return rows
}

// putWorstFirst orders the lists that may be cut short.
func putWorstFirst(s *node.Status) {
	rank := map[string]int{"critical": -3, "warning": -2, "unknown": -1, federation.NotInstalled: 1}
	slices.SortStableFunc(s.Sites, func(a, b federation.SiteStatus) int { return cmp.Compare(rank[a.Health], rank[b.Health]) })
	working := func(link federation.LinkStatus) int {
		if link.NotInstalled {
			return 2
		}
		return map[bool]int{true: 1}[link.State == "up" && !link.Stalled]
	}
	slices.SortStableFunc(s.Links, func(a, b federation.LinkStatus) int { return cmp.Compare(working(a), working(b)) })
	for _, backlogs := range [][]federation.Backlog{s.Backlogs, s.Relayed} {
		slices.SortStableFunc(backlogs, func(a, b federation.Backlog) int { return cmp.Compare(b.OldestSeconds, a.OldestSeconds) })
	}
	if len(s.Queues) > mostRows {
		slices.SortStableFunc(s.Queues, func(a, b node.QueueStatus) int { return cmp.Compare(b.Ready+b.Waiting, a.Ready+a.Waiting) })
	}
}

// remoteBacklogTable lists what waits at other sites, oldest first.
func remoteBacklogTable(sites []federation.SiteStatus, except string) *output.Table {
	type remote struct {
		at     string
		report *federation.SiteReport
		federation.Backlog
	}
	var all []remote
	for _, site := range sites {
		if site.Report == nil || site.Name == except {
			continue
		}
		for _, backlog := range site.Report.Backlogs {
			if backlog.Messages > 0 {
				all = append(all, remote{site.Name, site.Report, backlog})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b remote) int { return cmp.Compare(b.OldestSeconds, a.OldestSeconds) })
	rows := output.NewTable("BACKLOG AT", "FOR", "MESSAGES", "SIZE", "OLDEST", "STATE", "DRAIN", "OUTLOOK", "REPORTED")
	for _, b := range all {
		if b.report.Stale {
			b.Pace = federation.Pace{State: "unknown"}
		}
		rows.Add(b.at, cmp.Or(b.To, "(any)"), b.Messages, output.Bytes(b.Bytes), output.Seconds(b.OldestSeconds), b.State,
			drain(b.Pace), outlook(b.Pace), ago(b.report.AgeSeconds, b.report.Stale))
	}
	return rows
}

// printShortenedReports names the sites whose short reports leave out problems, or may leave out backlogs that hold messages.
func printShortenedReports(out io.Writer, sites []federation.SiteStatus) {
	var names []string
	for _, site := range sites {
		r := site.Report
		if r == nil || r.Omitted == 0 {
			continue
		}
		// The fullest backlogs come first, so none is missing that holds anything if the last is empty.
		if len(r.Backlogs) > 0 && r.Backlogs[len(r.Backlogs)-1].Messages > 0 || slices.ContainsFunc(r.Problems, func(p federation.Problem) bool { return p.More > 0 }) {
			names = append(names, site.Name)
		}
	}
	if len(names) > 0 {
		fmt.Fprintf(out, "\nThe report from %s was shortened. All its problems are counted; 'ferry status --site NAME' lists every problem and backlog.\n", output.Escape(someOf(names)))
	}
}

func drain(pace federation.Pace) string {
	switch rate := pace.DrainPerSecond; {
	case rate == 0:
		return "-"
	case rate < 10:
		return fmt.Sprintf("%.2g/s", rate)
	default:
		return fmt.Sprintf("%.0f/s", rate)
	}
}

func outlook(pace federation.Pace) string {
	const year = 365 * 24 * 60 * 60
	when := func(seconds float64) string {
		if seconds > year {
			return "over a year"
		}
		return output.Seconds(seconds + 1)
	}
	switch {
	case pace.FullSeconds != nil && *pace.FullSeconds == 0:
		return "full"
	case pace.FullSeconds != nil:
		return "full in " + when(*pace.FullSeconds)
	case pace.EmptySeconds != nil:
		return "empty in " + when(*pace.EmptySeconds)
	}
	return "-"
}

func printSome(out io.Writer, t *output.Table, all bool) {
	more := 0
	if !all {
		more = t.Truncate(mostRows)
	}
	t.Print(out, "\n")
	if more > 0 {
		fmt.Fprintf(out, "and %d more; --all lists them\n", more)
	}
}
