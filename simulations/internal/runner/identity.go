package runner

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// wallOffset moves the sites' wall clocks on from 2000, where virtual time begins, to a date that a node believes even a day back.
const wallOffset = 26 * 365 * 24 * time.Hour

func (s *site) wallClock() time.Time {
	return time.Now().Add(wallOffset + time.Duration(s.clockError.Load()))
}

func (s *site) setClock(f *fault) (undo func()) {
	by := f.ClockError
	if f.ClockReset {
		by = time.Unix(0, 0).Sub(s.wallClock())
	}
	s.clockError.Add(int64(by))
	return func() { s.clockError.Add(-int64(by)) }
}

// backUp takes the copies that a restore will bring back.
func (r *run) backUp(f *fault) {
	f.copies = map[string]backup{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range f.Sites {
		f.copies[name] = backup{r.sites[name].disk.Copy(), r.holds[name]}
	}
}

// backup is a site's disk, and the topology that it held.
type backup struct {
	*disk.Copy
	version int
}

// restore excuses what a wipe does, since what the site did after the copy is gone.
func (r *run) restore(f *fault, s *site) {
	saved := f.copies[s.name]
	r.kill(f, s, func(d *disk.Disk) { d.Restore(saved.Copy) })
	r.noteSpan(&r.journal.Wipes, s.name, f)
	r.noteHeld(s.name, saved.version)
	r.journal.Write(func(now time.Duration) {
		r.journal.Restores = append(r.journal.Restores, journal.Span{Site: s.name, From: f.Start - f.CopyAge, To: now})
	})
}

// clone runs a copy of a site, on a machine beside it that has no address and no clients.
func (r *run) clone(f *fault, original *site, helpers *group) {
	twin := &site{
		name: original.name, config: original.config, changed: make(chan struct{}),
		host: r.network.AddHost(original.name, "", 0), disk: disk.New(r.options.Seed, r.scratch, disk.Options{}),
	}
	if !f.EmptyClone {
		twin.disk.Restore(original.disk.Copy())
	}
	running, stop := context.WithCancel(helpers.ctx)
	f.undo = append(f.undo, stop)
	helpers.Go(func() { r.watchClone(running, original, twin) })
	helpers.Go(func() {
		twin.supervise(running, r.fail)
		if err := twin.disk.Close(); err != nil {
			r.fail("node", err.Error())
		}
	})
}
