package trace

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// note keeps a hop's latest report, and passes it upstream.
func (d *Tracer) note(tx *store.Tx, t *Trace, report Report) {
	report.Trace = t.id
	growth, known := len(encode(report)), t.reports[report.ID]
	if known != nil {
		growth -= len(encode(known.Report)) + hopBytes
	} else {
		known = &heard{}
	}
	if d.charge(t, growth) {
		known.Report, known.at, t.reports[report.ID] = report, tx.Now(), known
		d.pass(t, known)
	}
}

func (d *Tracer) pass(t *Trace, report *heard) {
	if t.upstream == "" {
		t.changed()
	} else if !report.due {
		report.due, t.due = true, append(t.due, report.ID)
		d.WakeReports(t.upstream)
	}
}

// LinkUp says everything again, since the last connection may have lost some of it.
func (d *Tracer) LinkUp(peer string) {
	for _, t := range d.traces {
		if t.upstream == peer {
			for _, report := range t.reports {
				d.pass(t, report)
			}
		}
	}
}

// AppendReports appends a frame for each report that a neighbour is owed.
func (d *Tracer) AppendReports(tx *store.Tx, peer string, frames []byte) []byte {
	for _, t := range d.traces {
		if t.upstream != peer {
			continue
		}
		for _, id := range t.due {
			t.reports[id].due = false
			if encoded := encode(t.reports[id].asOf(tx.Now())); len(encoded) <= maxWordBytes {
				frames = wire.AppendFrame(frames, wire.KindHop, encoded)
			}
		}
		t.due = nil
	}
	return frames
}

// Hear takes in a report from further on.
func (d *Tracer) Hear(tx *store.Tx, encoded []byte) error {
	var report Report
	if err := decode(encoded, &report); err != nil {
		return err
	}
	if t := d.find(report.Trace); t != nil && report.Site != d.Site {
		d.confirm(tx, t, report.ID)
		d.note(tx, t, report)
	}
	return nil
}

// asOf counts a probe as waiting until word comes that it is not.
func (h *heard) asOf(now time.Duration) Report {
	report := h.Report
	if report.Obstacle != "" {
		report.Held += now - h.at
	}
	return report
}

// Walk visits each known hop after its parent, whose number (from 1) it gives. It reports whether nothing more is to come.
func (t *Trace) Walk(now time.Duration, visit func(parent int, report Report, confirmed bool)) (complete bool) {
	seen := map[uint64]bool{}
	var walk func(id uint64, parent int) bool
	walk = func(id uint64, parent int) bool {
		known := t.reports[id]
		if known == nil || seen[id] {
			return false
		}
		seen[id] = true
		visit(parent, known.asOf(now), len(known.Children) > 0 && t.reports[known.Children[0]] != nil)
		number, complete := len(seen), known.Obstacle == ""
		for _, child := range known.Children {
			complete = walk(child, number) && complete
		}
		return complete
	}
	return walk(t.root, 0)
}
