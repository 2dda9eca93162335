package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
)

// mostRows is the length at which a table is cut short.
const mostRows = 20

func ago(seconds float64, stale bool) string {
	if stale {
		return output.Seconds(seconds) + " ago (stale)"
	}
	return output.Seconds(seconds) + " ago"
}

// worstBacklogFirst puts the oldest first, and after all others those that are expected to wait.
func worstBacklogFirst(a, b federation.Backlog) int {
	expected := func(backlog federation.Backlog) int {
		return map[bool]int{true: 1}[backlog.Away || backlog.State == federation.NotInstalled]
	}
	return cmp.Or(cmp.Compare(expected(a), expected(b)), cmp.Compare(b.OldestSeconds, a.OldestSeconds))
}

// remoteBacklogTable lists what waits at other sites.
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
	slices.SortStableFunc(all, func(a, b remote) int { return worstBacklogFirst(a.Backlog, b.Backlog) })
	rows := output.NewTable("BACKLOG AT", "FOR", "MESSAGES", "SIZE", "OLDEST", "STATE", "OUTLOOK", "REPORTED", "DRAIN")
	for _, b := range all {
		if b.report.Stale {
			b.Pace = federation.Pace{State: "unknown"}
		}
		rows.Add(b.at, cmp.Or(b.To, "(any)"), b.Messages, output.Bytes(b.Bytes), output.Seconds(b.OldestSeconds), b.State,
			outlook(b.Pace), ago(b.report.AgeSeconds, b.report.Stale), drain(b.Pace))
	}
	return rows
}

// shortenedReports names the sites whose short reports leave out problems, or backlogs that hold messages.
func shortenedReports(sites []federation.SiteStatus) (names []string) {
	for _, site := range sites {
		r := site.Report
		if r == nil || r.Omitted == 0 {
			continue
		}
		var listed int64
		for _, backlog := range r.Backlogs {
			listed += backlog.Messages
		}
		if r.Totals != nil && listed < r.Totals.Backlog || slices.ContainsFunc(r.Problems, func(p federation.Problem) bool { return p.More > 0 }) {
			names = append(names, site.Name)
		}
	}
	return names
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
	case pace.FullSeconds != nil && *pace.FullSeconds <= year:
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
