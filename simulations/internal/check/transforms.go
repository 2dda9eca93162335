package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// A jq program is judged in three parts. Its inputs must reach it like a consumer's messages. Each run must give what
// the oracle's does, with the right $last. Its outputs must reach their queues like a publisher's messages.

// Transform is what one shovel's program did, at all of its sites.
type Transform struct {
	Name       string `json:"name"`
	Inputs     int64  `json:"inputs"`
	Filtered   int64  `json:"filtered"`
	Merged     int64  `json:"merged"`
	Failed     int64  `json:"failed"`
	Outputs    int64  `json:"outputs"`
	BytesIn    int64  `json:"bytes_in"` // of the bodies that did not fail
	BytesSaved int64  `json:"bytes_saved"`
	FirstError string `json:"first_error,omitempty"`
}

// lastingRuns leaves out the runs that a crash or a change of leader took back before they were on disk.
func (c *checker) lastingRuns() []*journal.Run {
	byIntake, undone := map[oracle.Place][]*journal.Run{}, map[*journal.Run]bool{}
	for _, run := range c.Runs {
		earlier := byIntake[run.Intake]
		if len(earlier) > 0 && run.Start < earlier[len(earlier)-1].Start {
			undone[run] = !run.Synced
			continue
		}
		for ; len(earlier) > 0; earlier = earlier[:len(earlier)-1] {
			before := earlier[len(earlier)-1]
			wiped := slices.ContainsFunc(c.Wipes, func(w journal.Span) bool { return w.Site == run.Intake.Site && before.At <= w.From && w.From <= run.At })
			if before.Synced || before.Before < run.Before || wiped {
				break
			}
			undone[before] = true
		}
		byIntake[run.Intake] = append(earlier, run)
	}
	return slices.DeleteFunc(slices.Clone(c.Runs), func(run *journal.Run) bool { return undone[run] })
}

// label is what a consumer sees of a message.
type label struct {
	id       string
	checksum uint32
}

func labelOf(a *journal.Arrival) label {
	return label{strings.TrimSuffix(strconv.Itoa(a.Message)+"#"+a.Part, "#"), a.Checksum}
}

// checkRuns judges the runs, and adds their inputs to the journal's arrivals.
func (c *checker) checkRuns() []Failure {
	type stream struct {
		intake oracle.Place
		name   string
	}
	var wrong tally
	last, parked := map[stream]uint32{}, map[stream]bool{}
	outputs, totals := map[label][]int{}, map[string]*Transform{}
	for _, run := range c.lastingRuns() {
		mistake, key := run.Mistake, stream{run.Intake, run.Key}
		if reset := run.Last == 0 && len(c.Versions) > 1; run.UsesLast && run.Last != last[key] && !reset && !c.lostData(run.Intake.Site) {
			mistake = "its $last was not the previous output"
		}
		if mistake != "" {
			wrong.add(func() string {
				return fmt.Sprintf("%v, at %v with key %q: %s", run.Intake, run.At.Round(time.Millisecond), run.Key, mistake)
			})
		}
		for _, in := range run.Inputs {
			which := stream{run.Intake, labelOf(&in.Arrival).id}
			if replayed := parked[which] && len(c.Replays) > 0; !replayed {
				c.Arrivals = append(c.Arrivals, in.Arrival)
			}
			parked[which] = in.Failure != ""
		}
		for _, output := range run.Outputs {
			last[key] = c.Messages[output.Message].Checksum
			outputs[label{output.ID, last[key]}] = append(outputs[label{output.ID, last[key]}], output.Message)
		}
		if totals[run.Intake.Name] == nil {
			totals[run.Intake.Name] = &Transform{Name: run.Intake.Name}
		}
		totals[run.Intake.Name].add(run, c.Messages)
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		c.verdict.Transforms = append(c.verdict.Transforms, *totals[name])
	}
	if len(c.Runs) > 0 {
		slices.SortStableFunc(c.Arrivals, func(a, b journal.Arrival) int { return cmp.Compare(a.At, b.At) })
		c.identifyOutputs(outputs)
	}
	return wrong.failures("transformed", "runs of jq programs that were wrong: %d")
}

func (t *Transform) add(run *journal.Run, messages []journal.Message) {
	var passed int64
	for _, in := range run.Inputs {
		if t.Inputs++; in.Failure != "" {
			t.Failed, t.FirstError = t.Failed+1, cmp.Or(t.FirstError, in.Failure)
		} else {
			passed, t.BytesIn, t.BytesSaved = passed+1, t.BytesIn+int64(in.Size), t.BytesSaved+int64(in.Size)
		}
	}
	for _, output := range run.Outputs {
		t.Outputs, t.BytesSaved = t.Outputs+1, t.BytesSaved-int64(messages[output.Message].Size)
	}
	if len(run.Outputs) == 0 {
		t.Filtered += passed
	} else {
		t.Merged += passed - 1
	}
}

// identifyOutputs tells an output from the message whose id it bears: by its body, and then by where it may go.
func (c *checker) identifyOutputs(outputs map[label][]int) {
	type copyAt struct {
		message int
		place   oracle.Place
	}
	seen, places := map[copyAt]bool{}, map[*oracle.Publish]map[oracle.Place]bool{}
	identify := func(a *journal.Arrival) {
		candidates := outputs[labelOf(a)]
		if len(candidates) == 0 {
			return
		}
		if a.Part == "" && a.Checksum == c.Messages[a.Message].Checksum {
			candidates = append([]int{a.Message}, candidates...)
		}
		a.Message = candidates[0]
		for _, id := range candidates {
			publish := c.Messages[id].Publish
			if places[publish] == nil {
				places[publish] = c.everyEnd(*publish)
			}
			if places[publish][a.Place] && c.Messages[id].Sent <= a.At {
				if a.Message = id; !seen[copyAt{id, a.Place}] {
					break
				}
			}
		}
	}
	for i := range c.Nacks {
		identify(&c.Nacks[i].Arrival)
	}
	for i := range c.Arrivals {
		identify(&c.Arrivals[i])
		seen[copyAt{c.Arrivals[i].Message, c.Arrivals[i].Place}] = true
	}
}

// everyEnd gives the places where a message may come to rest, under any topology.
func (c *checker) everyEnd(publish oracle.Publish) map[oracle.Place]bool {
	places := map[oracle.Place]bool{}
	for _, version := range c.Versions {
		if expectation, err := version.Oracle.Expect(publish); err == nil { // matchAll reports the error
			for _, target := range slices.Concat(expectation.Outcomes...) {
				for _, end := range target {
					places[end.Place] = true
				}
			}
		}
	}
	return places
}

// leaveOutPrograms keeps outputs out of the count of publishes, and inputs out of the deliveries.
func (c *checker) leaveOutPrograms() {
	totals := &c.verdict.Totals
	for _, run := range c.Runs {
		if run.Synced {
			totals.Confirmed -= int64(len(run.Outputs))
		} else {
			totals.Unconfirmed -= int64(len(run.Outputs))
		}
	}
	all := len(c.verdict.Deliveries)
	c.verdict.Deliveries = slices.DeleteFunc(c.verdict.Deliveries, func(d Delivery) bool { return d.Queue.IsIntake() })
	totals.Transformed = int64(all - len(c.verdict.Deliveries))
	totals.Delivered -= totals.Transformed
}

// takeAtIntake puts a missing input down to a count of its site's, if any of that is left.
func takeAtIntake(absences []absence, bySite map[string]int64) bool {
	for _, a := range absences {
		if a.end.Place.IsIntake() && bySite[a.end.Place.Site] > 0 {
			bySite[a.end.Place.Site]--
			return true
		}
	}
	return false
}
