package runner

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const (
	leaderPoll = 50 * time.Millisecond
	// failoverLimit is how long a sound majority may be without a leader, and how long after a fault the leadership may still move.
	failoverLimit = 20 * time.Second
	// rejoinLimit is how long a replica may take to catch up once all is quiet.
	rejoinLimit = 2 * time.Minute
)

// watchLeader follows which replica serves a site. To clients and other sites, a change of leader is a crash that loses nothing synced.
// Since that excuses redeliveries, a leader must not give up without a cause.
func (r *run) watchLeader(ctx context.Context, s *site) {
	var lastFault, lastExcuse time.Duration // for a change of leader, and for having none
	s.change(func() { s.empty = true })
	for led := false; bubble.Sleep(ctx, leaderPoll); {
		now := r.journal.Now()
		s.mu.Lock()
		leader, term := s.findLeaderLocked()
		ended, changed := s.term != 0 && term != s.term, term != s.term
		if slices.ContainsFunc(s.machines, func(m *machine) bool { return !m.soundLocked() }) {
			lastFault = now
		}
		// Replicas that are all empty cannot tell a new site from one whose absent replica has the data.
		s.empty = s.empty && term == 0
		if s.awaitsApply || term != 0 && leader.soundLocked() || !s.mostLocked((*machine).soundLocked) || s.empty && lastFault == now {
			lastExcuse = now
		}
		s.mu.Unlock()

		if ended {
			r.journal.Write(func(time.Duration) {
				r.journal.Crashes = append(r.journal.Crashes, journal.Span{Site: s.name, From: now, To: now})
			})
			// A disk of limited size may fill with no fault.
			if now-lastFault > failoverLimit && r.Machines[s.name].DiskBytes == 0 && scenario.Lists(r.rollout.newest(), s.name) {
				r.fail("failover", s.name+" lost its leader, although no replica had a fault")
			}
		}
		if term == 0 && now-lastExcuse > failoverLimit {
			lastExcuse = journal.Never
			r.fail("failover", fmt.Sprintf("%s has had no leader for %v, although most of its replicas are sound%s", s.name, failoverLimit, s.views()))
		}
		if changed {
			r.changeFaults(func() { s.change(func() { s.leader, s.term = leader, term }) })
		}
		if changed && term != 0 {
			if led {
				r.failovers.Add(1)
			}
			led = true
		}
	}
}

// findLeaderLocked returns the replica that leads in the highest term. If none does, it returns the last leader and zero.
func (s *site) findLeaderLocked() (leader *machine, term uint64) {
	leader = s.leader
	for _, m := range s.machines {
		if m.node == nil {
			continue
		}
		if own, leads := m.node.Leading(); leads && own > term {
			leader, term = m, own
		}
	}
	return leader, term
}

// views says what each running replica makes of the others, to explain a failure.
func (s *site) views() (text string) {
	for _, m := range s.machines {
		s.mu.Lock()
		running, answers := m.node, m.answersLocked()
		s.mu.Unlock()
		if answers {
			text += "\n  " + m.name + " sees"
			for _, seen := range running.Status().Replicas {
				text += strings.TrimRight(fmt.Sprintf(" %s: %s %s", seen.Name, seen.Role, seen.Fault), " ") + ";"
			}
		}
	}
	return text
}

// choose returns the machines that a fault strikes now.
func (s *site) choose(replicas []string) (chosen []*machine) {
	if replicas == nil {
		return s.machines
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range replicas {
		for _, fits := range []func(*machine) bool{
			func(m *machine) bool { return m.replica == name },
			func(m *machine) bool { return name == scenario.Leader && m == s.leader },
			func(m *machine) bool { return name == scenario.Follower && m != s.leader && m.soundLocked() },
			func(m *machine) bool { return name == scenario.Follower && m != s.leader },
		} {
			if at := slices.IndexFunc(s.machines, func(m *machine) bool { return fits(m) && !slices.Contains(chosen, m) }); at >= 0 {
				chosen = append(chosen, s.machines[at])
				break
			}
		}
	}
	return chosen
}

// cutReplicas isolates each machine from all others, or splits them as a group from the rest of their site.
func (r *run) cutReplicas(f *fault, machines []*machine) {
	struck := map[*wan.Host]bool{}
	for _, m := range machines {
		struck[m.host] = true
		f.undo, f.struck = append(f.undo, m.count(&m.cuts, func(bool) {})), append(f.struck, m)
	}
	f.undo = append(f.undo, r.network.Add(wan.CutHosts(func(from, to *wan.Host) bool {
		if f.Kind == scenario.Split {
			return from.SameSite(to) && struck[from] != struck[to]
		}
		return struck[from] || struck[to]
	})))
}

// masked reports whether a fault that outlasts the run leaves a majority at each of its sites, together with the others that do.
// The run is then judged as if it had been healed.
func (r *run) masked(f *fault) bool {
	spared := func(m *machine) bool {
		return !slices.ContainsFunc(r.faults, func(other *fault) bool { return other.stands && slices.Contains(other.struck, m) })
	}
	return f.Replicas != nil && !slices.ContainsFunc(f.Sites, func(name string) bool {
		s := r.sites[name]
		s.mu.Lock()
		defer s.mu.Unlock()
		return !s.mostLocked(spared)
	})
}

// lagging returns the replicas that have no fault, and that their leader does not count among its voters. It notes those that it does.
func (r *run) lagging(name string) (replicas []string) {
	s, status := r.sites[name], r.monitor.statuses[name]
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.machines {
		votes := false
		for i := 0; status != nil && i < len(status.Replicas); i++ {
			seen := status.Replicas[i]
			votes = votes || seen.Name == m.replica && (seen.Role == scenario.Leader || seen.Role == scenario.Follower)
		}
		wiped := m.wiped
		if m.wiped = false; m.soundLocked() && !votes {
			replicas = append(replicas, m.name)
		}
		// At first the leader may still be speaking of the replica as it was before the wipe.
		m.wiped = wiped && (!votes || !m.answersLocked() || time.Since(m.started) < failoverLimit)
	}
	return replicas
}

// checkReplicasRejoined requires that every replica which was away or wiped has caught up by itself.
func (r *run) checkReplicasRejoined(ctx context.Context) {
	retired, deadline := r.retired(), r.journal.Now()+rejoinLimit
	for _, name := range r.names {
		for r.sites[name].replicated() && !retired[name] && r.lagging(name) != nil {
			if r.journal.Now() >= deadline || !r.monitor.watchUntil(ctx, r.journal.Now()+5*time.Second) {
				r.fail("replicas", fmt.Sprintf("%v did not catch up within %v%s", r.lagging(name), rejoinLimit, r.sites[name].views()))
				break
			}
		}
	}
}

// checkAlarm fails a run in which a replicated site is taken for a copy of itself, although all its disks have only gone forward.
func (m *monitor) checkAlarm(at string, p federation.Problem) {
	if p.Code != "site-cloned" && p.Code != "origin-forked" || m.problems[string(p.Code)] {
		return
	}
	turnsBack := func(f *fault) bool {
		return f.Replicas == nil && (f.Kind == scenario.Restore || f.Kind == scenario.Wipe || f.Kind == scenario.Clone) && slices.Contains(f.Sites, p.Site)
	}
	if m.Replicas(p.Site) != nil && !slices.ContainsFunc(m.faults, turnsBack) {
		m.fail("failover", fmt.Sprintf("%s raised %s about %s, which was neither copied nor restored", at, p.Code, p.Site))
	}
}
