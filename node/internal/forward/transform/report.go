package transform

import (
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Observer hears of each run as it is committed, under the store's lock. The function that it returns is called once that is on disk.
// The simulator needs it, because no client can see in what order a program got its inputs, or where its windows ended.
type Observer func(Report) (synced func())

// Report is one run of a program.
type Report struct {
	Shovel          *topology.Shovel
	Before          int64 // how many inputs the shovel had finished with; a crash can take this back
	Last            []byte
	Inputs, Outputs []Reported
}

// Reported is a message of a Report.
type Reported struct {
	ID, Key string
	Headers map[string]any
	Body    []byte
	Failure error // why an input was parked
}

// Observe must come before the first topology.
func (all *Stages) Observe(observer Observer) { all.observer = observer }

func (s *stage) report(tx *store.Tx, r *run) {
	if s.all.observer == nil || s.runner == nil || len(r.inputs) == 0 {
		return
	}
	describe := func(msg message.Message, failure error) Reported {
		summary, _ := props.Scan(msg.Properties) // checked when it was routed
		return Reported{ID: string(summary.MessageID), Key: msg.Key, Headers: headersOf(msg), Body: msg.Body, Failure: failure}
	}
	c := &s.counts
	report := Report{Shovel: s.rule, Before: c.Transformed + c.Filtered + c.Merged + c.Failed, Last: r.last}
	for _, in := range r.inputs {
		report.Inputs = append(report.Inputs, describe(in.Message, in.failure))
	}
	for _, output := range r.outputs {
		report.Outputs = append(report.Outputs, describe(output, nil))
	}
	synced := s.all.observer(report)
	tx.AfterSync(func(*store.Tx) { synced() })
}
