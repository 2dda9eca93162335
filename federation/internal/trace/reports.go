package trace

import (
	"cmp"
	"time"

	"github.com/ferrymq/ferry/store"
)

// note keeps a hop's latest report, and passes it upstream.
func (d *Tracer) note(tx *store.Tx, t *Trace, report Report) {
	if report.Trace, report.root = t.id, t.rootSite; report.Site == d.Site {
		t.revision++
		report.Revision = t.revision
	}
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

// NextReports gives the reports that a neighbour is owed.
func (d *Tracer) NextReports(tx *store.Tx, peer string) (reports []Report) {
	for _, t := range d.traces {
		if t.upstream != peer {
			continue
		}
		for _, id := range t.due {
			t.reports[id].due = false
			reports = append(reports, t.reports[id].asOf(tx.Now()))
		}
		t.due = nil
	}
	return reports
}

// Hear takes in a report from further on. Only the site that first reported on a hop may say more of it.
func (d *Tracer) Hear(tx *store.Tx, report Report) {
	t := d.find(report.Trace)
	if t == nil || !report.verified || report.Site == d.Site {
		return
	}
	if known := t.reports[report.ID]; known == nil || known.Site == report.Site && known.Revision <= report.Revision {
		d.confirm(tx, t, report.ID)
		d.note(tx, t, report)
	}
}

// asOf counts a probe as waiting until word comes that it is not.
func (h *heard) asOf(now time.Duration) Report {
	report := h.Report
	if report.Obstacle != "" {
		report.Since += now - h.at
	}
	return report
}

// Walk visits each known hop after its parent, whose number (from 1) it gives. It reports whether nothing more is to come.
func (t *Trace) Walk(now time.Duration, visit func(parent int, report Report, confirmed bool)) (complete bool) {
	seen := map[uint64]bool{}
	// site made the parent's report, and launch is the first hop on the lane that leads here. Only a lane's origin
	// can say that a probe was put on it, and only its destination what became of that probe.
	var walk func(id uint64, parent int, site string, launch *heard) bool
	walk = func(id uint64, parent int, site string, launch *heard) bool {
		known := t.reports[id]
		if known == nil || seen[id] {
			return false
		}
		switch {
		case known.Finding == nil && launch == nil && known.Site != site:
			return false
		case known.Finding == nil:
			launch = cmp.Or(launch, known)
		case launch == nil && id != t.root:
			return false
		case launch != nil && (known.Site != launch.To || known.Launch != launch.ID && known.Launch != 0):
			return false
		default:
			launch = nil
		}
		seen[id] = true
		report := known.asOf(now)
		report.Held += report.Since
		visit(parent, report, len(known.Children) > 0 && t.reports[known.Children[0]] != nil)
		number, complete := len(seen), known.Obstacle == ""
		for _, child := range known.Children {
			complete = walk(child, number, known.Site, launch) && complete
		}
		return complete
	}
	return walk(t.root, 0, t.rootSite, nil)
}
