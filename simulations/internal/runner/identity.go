package runner

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// wallOffset moves the sites' wall clocks on from 2000, where virtual time begins, to a date that a node believes even a day back.
const wallOffset = 26 * 365 * 24 * time.Hour

func (m *machine) wallClock() time.Time {
	return time.Now().Add(wallOffset + time.Duration(m.clockError.Load()))
}

func (m *machine) setClock(f *fault) (undo func()) {
	by := f.ClockError
	if f.ClockReset {
		by = time.Unix(0, 0).Sub(m.wallClock())
	}
	m.clockError.Add(int64(by))
	return func() { m.clockError.Add(-int64(by)) }
}

// backUp takes the copies that a restore will bring back.
func (r *run) backUp(f *fault) {
	f.copies, f.held = map[*machine]*disk.Copy{}, map[string]int{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range f.Sites {
		f.held[name] = r.rollout.heldBy(name)
		for _, m := range r.sites[name].machines {
			f.copies[m] = m.disk.Copy()
		}
	}
}

// noteRestore excuses what a wipe does, since what the site did after the copy is gone.
func (r *run) noteRestore(f *fault, site string) {
	r.noteDeath(f, site)
	r.noteSpan(&r.journal.Wipes, site, f)
	r.rollout.noteHeld(site, f.held[site])
	r.journal.Write(func(now time.Duration) {
		r.journal.Restores = append(r.journal.Restores, journal.Span{Site: site, From: f.Start - f.CopyAge, To: now})
	})
}

// clone runs a copy of a site, on a machine beside it that has no address and no clients.
func (r *run) clone(f *fault, original *site, helpers *group) {
	copied := disk.New(r.options.Seed, r.scratch, disk.Options{})
	twin := newSite(original.name).add("", r.network.AddHost(original.name, "", 0), copied, original.machines[0].config)
	if !f.EmptyClone {
		copied.Restore(original.disk().Copy())
	}
	running, stop := context.WithCancel(helpers.ctx)
	f.undo = append(f.undo, stop)
	helpers.Go(func() { r.watchClone(running, original, twin) })
	helpers.Go(func() {
		twin.machines[0].supervise(running, r.fail)
		if err := copied.Close(); err != nil {
			r.fail("node", err.Error())
		}
	})
}
