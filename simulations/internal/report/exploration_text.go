package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// shownLines is how many flows, disks or limits of one outage the text names. The page and the JSON have them all.
const shownLines = 4

// topic is one labelled part of an outage's account.
type topic struct {
	Label string
	Lines []string
}

// Title names the outage and those that it stands for.
func (o Outage) Title() string {
	name := strings.ReplaceAll(o.Kind, "_", " ") + " " + o.Subject
	if len(o.Alike) > 0 {
		return fmt.Sprintf("%s (and %d alike)", name, len(o.Alike))
	}
	return name
}

// Topics gives the account of an outage that the text and the page share.
func (o Outage) Topics() []topic {
	var topics []topic
	add := func(label, format string, args ...any) {
		if len(topics) == 0 || topics[len(topics)-1].Label != label {
			topics = append(topics, topic{Label: label})
		}
		last := &topics[len(topics)-1]
		last.Lines = append(last.Lines, fmt.Sprintf(format, args...))
	}
	for _, failure := range o.Failures {
		add("FAILED", "%s", strings.Join(append([]string{failure.Check + ": " + failure.Message}, failure.Examples...), "; "))
	}
	for _, flow := range o.Flows {
		if flow.Effect != Unaffected {
			add(strings.ReplaceAll(string(flow.Effect), "-", " "), "%v", flow)
		}
	}
	if !slices.ContainsFunc(o.Flows, func(f Flow) bool { return f.Effect != Unaffected }) {
		add("flows", "none is affected")
	}
	about := ""
	if o.Estimated {
		about = "~"
	}
	for _, limit := range o.Limits {
		add("full", "after ~%s: %s at %s, and then %s", Seconds(limit.FullSeconds), limit.Name, spellSites(limit.Sites, "and"), limit.Then)
	}
	for _, disk := range o.Disks {
		var holds []string
		if disk.BacklogMessages > 0 {
			holds = append(holds, "a backlog of "+about+spellCount(disk.BacklogMessages))
		}
		if disk.RelayedBytes > 0 {
			holds = append(holds, about+spellBytes(disk.RelayedBytes)+" that it relays")
		}
		add("disk", "%s: provide ~%s; %s%s is used, for %s",
			eachOf(disk.Sites), spellBytes(disk.ProvideBytes), about, spellBytes(disk.UsedBytes), strings.Join(holds, " and "))
	}
	if o.DrainSeconds == nil {
		add("drain", "the backlogs did not drain")
	} else if len(o.Disks) > 0 {
		add("drain", "%s%s", about, Seconds(*o.DrainSeconds))
	}
	return topics
}

func eachOf(sites []string) string {
	if len(sites) > 1 {
		return "each of " + spellSites(sites, "and")
	}
	return spellSites(sites, "and")
}

// Summary says how many outages were tried, and how many are single points of failure.
func (e *Exploration) Summary() string {
	tried, covered, single := len(e.Outages), 0, 0
	for _, o := range e.Outages {
		if covered += 1 + len(o.Alike); o.SinglePoint != "" {
			single += 1 + len(o.Alike)
		}
	}
	if covered == 1 {
		return fmt.Sprintf("an outage of %s, worked out in %s", Seconds(e.OutageSeconds), Seconds(e.WallSeconds))
	}
	return fmt.Sprintf("%d outages of %s, from %d runs in %s; single points of failure: %d", covered, Seconds(e.OutageSeconds), tried, Seconds(e.WallSeconds), single)
}

// Workload gives the rates that the figures rest on.
func (e *Exploration) Workload() topic {
	load := topic{Label: "publishes"}
	for _, l := range e.Load {
		rate := fmt.Sprintf("%.4g/s", l.PerSecond)
		if l.PerSecond < 0.1 {
			rate = "1/" + Seconds(1/l.PerSecond)
		}
		load.Lines = append(load.Lines, fmt.Sprintf("%s to %s, %s each, at %s", rate, l.Target, spellBytes(int64(l.SizeBytes)), eachOf(l.Sites)))
	}
	return load
}

// Caveat explains the mark on estimates.
func (e *Exploration) Caveat() string {
	return "~ marks an estimate: growth measured in a short outage is carried forward, and one site publishes for all that are like it."
}

// Text returns the ranked outages.
func (e *Exploration) Text() string {
	var text strings.Builder
	write := func(t topic, most int) {
		lines := t.Lines
		if len(lines) > most+1 {
			lines = append(lines[:most:most], fmt.Sprintf("and %d more; see --report or --json", len(lines)-most))
		}
		fmt.Fprintf(&text, "  %-11s %s\n", t.Label, strings.Join(lines, "\n"+strings.Repeat(" ", 14)))
	}
	verdict := "FAILED"
	if e.Passed {
		verdict = "PASSED"
	}
	fmt.Fprintf(&text, "%s %s, seed %d: %s\n", verdict, e.Scenario, e.Seed, e.Summary())
	write(e.Workload(), 2*shownLines)
	for i, o := range e.Outages {
		fmt.Fprintf(&text, "\n%d. %s\n", i+1, o.Title())
		if o.SinglePoint != "" {
			fmt.Fprintf(&text, "  SINGLE POINT OF FAILURE: %s\n", o.SinglePoint)
		}
		for _, t := range o.Topics() {
			write(t, shownLines)
		}
	}
	return text.String() + "\n" + e.Caveat() + "\n"
}

// WriteHTML writes a page that needs no other file and runs no script.
func (e *Exploration) WriteHTML(w io.Writer) error {
	ranking := table{
		Title: "Outages, the worst first", Headings: []string{"Outage", "Flows that stop", "Flows that go round", "First full", "Drain"},
		Note: "A flow is what one site publishes to one exchange or queue, on its way to one queue. " + e.Caveat(),
	}
	most := 0
	for _, o := range e.Outages {
		most = max(most, o.Count(Stops))
	}
	for _, o := range e.Outages {
		full, drain := "–", "–"
		if len(o.Limits) > 0 {
			full = "~" + Seconds(o.Limits[0].FullSeconds)
		}
		if topics := o.Topics(); topics[len(topics)-1].Label == "drain" {
			drain = topics[len(topics)-1].Lines[0]
		}
		cells := []string{spellCount(int64(o.Count(Stops))), spellCount(int64(o.Count(GoesRound))), full, drain}
		ranking.Rows = append(ranking.Rows, row{o.Title(), cells, percent(int64(o.Count(Stops)), int64(most))})
	}
	return render(w, "exploration.html", map[string]any{"Result": e, "Ranking": ranking, "Picture": picture(e.Graph)})
}
