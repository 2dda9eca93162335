package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Text returns the short verdict.
func (r *Result) Text() string {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(fmt.Sprintf(format, args...) + "\n") }
	verdict := "FAILED"
	if r.Passed {
		verdict = "PASSED"
	}
	wiped, lost := "", spellCount(r.Lost)+" lost"
	if r.Wiped > 0 {
		wiped, lost = "; "+r.WipedNotice(), lost+" besides the "+spellCount(r.Wiped)+" wiped"
	}
	line("%s %s, seed %d: %s simulated in %s%s", verdict, r.Scenario, r.Seed, Seconds(r.SimulatedSeconds), Seconds(r.WallSeconds), wiped)
	line("  publishes  %s confirmed%s", spellCount(r.Confirmed),
		others(figure{"unconfirmed", r.Unconfirmed}, figure{"nacked", r.Nacked}, figure{"resent", r.Resent}, figure{"skipped", r.Skipped}, figure{"blocked", r.Blocked}))
	line("  copies     %s delivered, %s held, %s dropped%s%s", spellCount(r.Delivered), spellCount(r.Held), spellCount(r.Dropped), r.dropRules(),
		others(figure{"taken by jq programs", r.Transformed}, figure{"of those held are parked", r.Parked}, figure{"wiped with a disk", r.Wiped}, figure{"redelivered", r.Redelivered}, figure{"replayed", r.Replayed}))
	line("  promises   %s, %s duplicated, %s reordered, %s misdelivered", lost, spellCount(r.Duplicated), spellCount(r.Reordered), spellCount(r.Misdelivered))
	for _, t := range r.Transforms {
		saved := spellBytes(t.BytesSaved) + " saved of "
		if t.BytesSaved < 0 {
			saved = spellBytes(-t.BytesSaved) + " added to "
		}
		line("  transform  %s: %s in, %s out%s; %s%s", t.Name, spellCount(t.Inputs), spellCount(t.Outputs),
			others(figure{"filtered", t.Filtered}, figure{"merged", t.Merged}, figure{"parked", t.Failed}), saved, spellBytes(t.BytesIn))
		if t.FirstError != "" {
			line("             first error: %q", t.FirstError)
		}
	}
	if r.Failovers > 0 {
		line("  failovers  %s", spellCount(r.Failovers))
	}
	if r.DrainSeconds != nil && len(r.Faults) > 0 {
		line("  drain      %s after the last fault", Seconds(*r.DrainSeconds))
	}
	for _, fault := range r.Faults {
		if fault.SpreadSeconds != nil {
			line("  topology   %s reached every connected site in %s", fault.Subject, Seconds(*fault.SpreadSeconds))
		}
	}
	fullest := slices.MaxFunc(r.Sites, func(a, b Site) int { return cmp.Compare(a.PeakDiskBytes, b.PeakDiskBytes) })
	line("  disk       at most %s, at %s", spellBytes(fullest.PeakDiskBytes), fullest.Name)
	if len(r.Limits) > 0 {
		first := r.Limits[0]
		line("  limit      %s at %s (%s) fills in an outage of %s", first.Name, first.Site, spellBytes(first.LimitBytes), Seconds(first.FillSeconds))
	}
	for _, failure := range r.Failures {
		line("%s: %s", failure.Check, failure.Message)
		for _, example := range failure.Examples {
			line("  %s", example)
		}
	}
	return text.String()
}

// WipedNotice goes beside the verdict. No promise covers these copies, and yet they are gone.
func (r *Result) WipedNotice() string {
	if r.Wiped == 1 {
		return "1 confirmed copy was destroyed with a disk"
	}
	return spellCount(r.Wiped) + " confirmed copies were destroyed with a disk"
}

type figure struct {
	Name  string
	Count int64
}

// others lists the figures that are not zero.
func others(figures ...figure) string {
	text := ""
	for _, f := range figures {
		if f.Count > 0 {
			text += ", " + spellCount(f.Count) + " " + f.Name
		}
	}
	return text
}

func (r *Result) dropRules() string {
	var rules []string
	for _, rule := range slices.Sorted(maps.Keys(r.DroppedBy)) {
		rules = append(rules, rule+" "+spellCount(r.DroppedBy[rule]))
	}
	if rules == nil {
		return ""
	}
	return " (" + strings.Join(rules, ", ") + ")"
}
