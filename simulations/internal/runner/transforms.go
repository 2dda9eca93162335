package runner

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// transformLog writes the runs of shovels' programs to the journal, whose lock its fields belong to.
type transformLog struct {
	journal    *journal.Journal
	starts     int
	programs   map[string]*oracle.Program
	publishers map[oracle.Place]int
	routes     map[string]*oracle.Publish
}

func newTransformLog(j *journal.Journal) *transformLog {
	return &transformLog{journal: j, programs: map[string]*oracle.Program{}, publishers: map[oracle.Place]int{}, routes: map[string]*oracle.Publish{}}
}

// observer gives a site's node.Config.ObserveTransforms.
func (l *transformLog) observer(site string) func() node.TransformObserver {
	return func() node.TransformObserver {
		var start int
		l.journal.Write(func(time.Duration) { l.starts++; start = l.starts })
		return func(report node.TransformReport) func() {
			run := &journal.Run{Start: start, Before: report.Before, Key: report.Inputs[0].Key}
			l.journal.Write(func(now time.Duration) {
				run.At = now
				l.record(site, report, run)
			})
			return func() {
				l.journal.Write(func(now time.Duration) {
					run.Synced = true
					for _, output := range run.Outputs {
						l.journal.Messages[output.Message].Confirmed = now
					}
				})
			}
		}
	}
}

func (l *transformLog) record(site string, report node.TransformReport, run *journal.Run) {
	j, name := l.journal, report.Shovel.Lane
	run.Mistake = "no topology gives that shovel this program"
	for _, version := range slices.Backward(j.Versions) {
		if known, found := version.Oracle.FindProgram(site, report.Shovel); found {
			name, run.Mistake = known, l.judge(site, report)
			break
		}
	}
	run.Intake, run.UsesLast, run.Last = oracle.Intake(site, name), report.Shovel.Transform.Program.UsesLast, crc32.ChecksumIEEE(report.Last)
	if l.publishers[run.Intake] == 0 {
		l.publishers[run.Intake] = -1 - len(l.publishers)
	}
	for _, in := range report.Inputs {
		input := journal.Input{Arrival: journal.Arrival{Place: run.Intake, At: run.At, Checksum: crc32.ChecksumIEEE(in.Body)}, Size: len(in.Body)}
		if j.Identify(&input.Arrival, in.ID); in.Failure != nil {
			input.Failure = in.Failure.Error()
		}
		run.Inputs = append(run.Inputs, input)
	}
	for _, out := range report.Outputs {
		publish := oracle.Publish{Site: site, Vhost: report.Shovel.Vhost, Shovel: name, Key: out.Key, Fields: fieldsOf(out.Headers)}
		var source journal.Arrival
		if j.Identify(&source, out.ID); source.Message >= 0 {
			publish.Priority = j.Messages[source.Message].Publish.Priority
		}
		route := fmt.Sprintf("%#v", publish)
		if l.routes[route] == nil {
			l.routes[route] = &publish
		}
		run.Outputs = append(run.Outputs, journal.Output{Message: len(j.Messages), ID: out.ID})
		j.Messages = append(j.Messages, journal.Message{
			Publisher: l.publishers[run.Intake], Publish: l.routes[route], Size: len(out.Body), Checksum: crc32.ChecksumIEEE(out.Body), Sent: run.At, Confirmed: journal.Never,
		})
	}
	j.Runs = append(j.Runs, run)
}

func (l *transformLog) judge(site string, report node.TransformReport) string {
	transform := report.Shovel.Transform
	key := fmt.Sprint(transform.Window, transform.JQ)
	if l.programs[key] == nil {
		program, err := oracle.NewProgram(transform)
		if err != nil {
			return err.Error()
		}
		l.programs[key] = program
	}
	var samples []oracle.Sample
	for _, m := range slices.Concat(report.Inputs, report.Outputs) {
		samples = append(samples, oracle.Sample{Key: m.Key, Headers: m.Headers, Body: m.Body, Failure: m.Failure})
	}
	return l.programs[key].Judge(site, report.Last, samples[:len(report.Inputs)], samples[len(report.Inputs):])
}

// fieldsOf gives headers the types that the oracle's selectors know.
func fieldsOf(headers map[string]any) map[string]any {
	fields := map[string]any{}
	for name, value := range headers {
		switch v := value.(type) {
		case bool, string:
			fields[name] = v
		case json.Number:
			var err error
			if fields[name], err = v.Int64(); err != nil {
				fields[name], _ = v.Float64()
			}
		}
	}
	return fields
}

// allWindows is the longest that a message can wait in windows, under any topology so far.
func (r *run) allWindows() (longest time.Duration) {
	r.journal.Write(func(time.Duration) {
		for _, version := range r.journal.Versions {
			longest = max(longest, version.Oracle.AllWindows())
		}
	})
	return longest
}
