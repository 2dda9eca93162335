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
	struck []*machine
	copies map[*machine]*disk.Copy // for a restore
	held   map[string]int          // and the topology that each site held then
	stands bool                    // it outlasts the run
	spread time.Duration           // of an applied topology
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
		if f.Replicas == nil {
			f.undo = append(f.undo, r.network.Add(f.Rule))
		}
	}
	for _, name := range f.Sites {
		s := r.sites[name]
		machines := s.choose(f.Replicas)
		for _, m := range machines {
			f.strikeMachine(m)
		}
		if f.Replicas != nil {
			// Nothing is excused but that the site may have been unable to sync. A change of leader is noted when it happens.
			r.noteSpan(&r.journal.Stalls, name, f)
			if f.Kind == scenario.Isolate || f.Kind == scenario.Split {
				r.cutReplicas(f, machines)
			}
			continue
		}
		if slices.Contains(stallingFaults, f.Kind) {
			r.noteSpan(&r.journal.Stalls, name, f)
		}
		switch f.Kind {
		case scenario.Isolate:
			r.noteSpan(&r.journal.Isolated, name, f)
		case scenario.Crash, scenario.PowerCut:
			r.noteDeath(f, name)
		case scenario.Wipe:
			r.noteDeath(f, name)
			r.noteSpan(&r.journal.Wipes, name, f)
			r.rollout.noteHeld(name, 0)
		case scenario.Damage:
			r.noteDeath(f, name)
			r.noteSpan(&r.journal.Damages, name, f)
		case scenario.Restore:
			r.noteRestore(f, name)
		case scenario.Clone:
			r.clone(f, s, helpers)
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

// strikeMachine does what a fault does to one machine, if anything.
func (f *fault) strikeMachine(m *machine) {
	var undo func()
	switch f.Kind {
	case scenario.Crash:
		undo = m.kill((*disk.Disk).Crash)
	case scenario.PowerCut:
		undo = m.kill((*disk.Disk).PowerCut)
	case scenario.Wipe:
		undo = m.kill(func(d *disk.Disk) {
			d.Wipe()
			m.wiped, m.site.empty = f.Replicas != nil, m.site.empty || f.Replicas == nil
		})
	case scenario.Damage:
		undo = m.kill((*disk.Disk).Rot)
	case scenario.Restore:
		undo = m.kill(func(d *disk.Disk) { d.Restore(f.copies[m]) })
	case scenario.FailFsync:
		undo = m.count(&m.failures, m.disk.FailSyncs)
	case scenario.Pause:
		undo = m.pause()
	case scenario.HangDisk:
		undo = m.count(&m.hangs, func(hung bool) { m.disk.Pause(hung || m.pauses > 0) })
	case scenario.FillDisk:
		undo = m.fill()
	case scenario.Clock:
		f.undo = append(f.undo, m.setClock(f))
	}
	if undo != nil {
		f.undo, f.struck = append(f.undo, undo), append(f.struck, m)
	}
}

// noteDeath records that a whole site is down.
func (r *run) noteDeath(f *fault, site string) {
	r.noteSpan(&r.journal.Crashes, site, f)
	r.noteSpan(&r.journal.Isolated, site, f)
	r.monitor.restarted(site)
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
	return slices.ContainsFunc(r.faults, func(f *fault) bool { return f.stands && slices.Contains(kinds, f.Kind) && !r.masked(f) })
}
