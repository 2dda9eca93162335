package runner

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// fault is a fault of the timetable, and what has come of it.
type fault struct {
	scenario.Fault
	undo   []func()
	copies map[string]backup // for a restore
	stands bool              // it outlasts the run
	spread time.Duration     // of an applied topology
}

var stallingFaults = []scenario.Kind{scenario.Pause, scenario.HangDisk, scenario.FillDisk, scenario.FailFsync}

type event struct {
	at time.Duration
	do func()
}

// direct starts and ends the faults on time, and has the monitor look in between, until the duration is over.
func (r *run) direct(ctx context.Context, helpers *group) {
	events := []event{{r.Duration, func() {}}}
	for _, planned := range r.Timetable(r.options.Seed) {
		f := &fault{Fault: planned, stands: planned.End() > r.Duration, spread: journal.Never}
		r.faults = append(r.faults, f)
		if f.Kind == scenario.Restore {
			events = append(events, event{f.Start - f.CopyAge, func() { r.backUp(f) }})
		}
		events = append(events, event{f.Start, func() { r.strike(f, helpers) }})
		if !f.stands {
			events = append(events, event{f.End(), f.end})
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	// The heal is the last change to the faults, or without any, the end of publishing.
	r.monitor.heal = events[max(0, len(events)-2)].at
	for _, next := range events {
		if !r.monitor.watchUntil(ctx, next.at) {
			break
		}
		r.changeFaults(next.do)
	}
}

func (f *fault) end() {
	for _, undo := range f.undo {
		undo()
	}
	f.undo = nil
}

func (r *run) strike(f *fault, helpers *group) {
	switch f.Kind {
	case scenario.FailOutside:
		r.failOutside(f)
	case scenario.Flap:
		flapping, stop := context.WithCancel(helpers.ctx)
		f.undo = append(f.undo, stop)
		helpers.Go(func() { r.flap(flapping, f) })
	case scenario.Isolate, scenario.Partition, scenario.Cut, scenario.CutOneWay, scenario.BlockUDP, scenario.Degrade:
		f.undo = append(f.undo, r.network.Add(f.Rule))
	}
	for _, name := range f.Sites {
		s := r.sites[name]
		if slices.Contains(stallingFaults, f.Kind) {
			r.noteSpan(&r.journal.Stalls, name, f)
		}
		switch f.Kind {
		case scenario.Isolate:
			r.noteSpan(&r.journal.Isolated, name, f)
		case scenario.Crash:
			r.kill(f, s, (*disk.Disk).Crash)
		case scenario.PowerCut:
			r.kill(f, s, (*disk.Disk).PowerCut)
		case scenario.Wipe:
			r.kill(f, s, (*disk.Disk).Wipe)
			r.noteSpan(&r.journal.Wipes, name, f)
			r.noteHeld(name, 0)
		case scenario.Damage:
			r.kill(f, s, (*disk.Disk).Rot)
			r.noteSpan(&r.journal.Damages, name, f)
		case scenario.FailFsync:
			f.undo = append(f.undo, s.count(&s.failures, s.disk.FailSyncs))
		case scenario.Restore:
			r.restore(f, s)
		case scenario.Clone:
			r.clone(f, s, helpers)
		case scenario.Clock:
			f.undo = append(f.undo, s.setClock(f))
		case scenario.Pause:
			f.undo = append(f.undo, s.pause())
		case scenario.HangDisk:
			f.undo = append(f.undo, s.count(&s.hangs, func(hung bool) { s.disk.Pause(hung || s.pauses > 0) }))
		case scenario.FillDisk:
			f.undo = append(f.undo, s.fill())
		case scenario.StopConsumer:
			for _, c := range r.consumers {
				if c.Queue.Site == name && (f.Queue == "" || c.Queue.Name == f.Queue && c.Queue.Vhost == f.Vhost) {
					f.undo = append(f.undo, c.Stop())
				}
			}
		case scenario.Apply:
			helpers.start(func(ctx context.Context) { r.apply(ctx, f, s) })
		case scenario.DeleteQueue:
			helpers.start(func(ctx context.Context) { r.deleteQueue(ctx, f, s) })
		case scenario.ReplayParked:
			helpers.start(func(ctx context.Context) { r.replayParked(ctx, s) })
		}
	}
}

func (r *run) kill(f *fault, s *site, strike func(*disk.Disk)) {
	f.undo = append(f.undo, s.kill(strike))
	r.noteSpan(&r.journal.Crashes, s.name, f)
	r.noteSpan(&r.journal.Isolated, s.name, f)
	r.monitor.restarted(s.name)
}

func (r *run) noteSpan(spans *[]journal.Span, site string, f *fault) {
	r.journal.Write(func(now time.Duration) { *spans = append(*spans, journal.Span{Site: site, From: now, To: f.End()}) })
}

func (r *run) flap(ctx context.Context, f *fault) {
	for up := true; up; up = bubble.Sleep(ctx, f.Every/2) {
		var heal func()
		r.changeFaults(func() { heal = r.network.Add(f.Rule) })
		bubble.Sleep(ctx, f.Every/2)
		r.changeFaults(heal)
	}
}

// standing reports whether a fault of one of the kinds outlasts the run.
func (r *run) standing(kinds ...scenario.Kind) bool {
	return slices.ContainsFunc(r.faults, func(f *fault) bool { return f.stands && slices.Contains(kinds, f.Kind) })
}
