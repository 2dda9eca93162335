package runner

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

// noticeTime is the least that a client takes to notice that its replica's machine has died in silence. Its pipe breaks at once.
const noticeTime = 2 * time.Second

// guarded is a lock over state whose changes can be waited for.
type guarded struct {
	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
}

func (g *guarded) change(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	close(g.changed)
	g.changed = make(chan struct{})
}

// await waits until ready, which is called under the lock, returns true.
func (g *guarded) await(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil {
		g.mu.Lock()
		done, changed := ready(), g.changed
		g.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// site is one machine, or several replicas of which one serves.
type site struct {
	name     string
	machines []*machine
	// outside finds the emulated broker at an address, or nil.
	outside func(address string) *site
	webhook bool // it is an emulated broker that shovels reach over HTTP

	guarded                // the rest, and the machines' state
	empty        bool      // all its replicas are new or wiped, and have not had a leader since
	leader       *machine  // the last that was seen to lead
	term         uint64    // in which it leads; zero if it no longer does
	killed       time.Time // when a machine last was
	turn         int       // of the machine that gets the next client
	linkedClones int       // second nodes that have a link, and so answer for the site
	awaitsApply  bool      // no topology has listed it yet
}

func newSite(name string) *site {
	return &site{name: name, guarded: guarded{changed: make(chan struct{})}}
}

// add gives the site a machine, and returns the site.
func (s *site) add(replica string, host *wan.Host, d *disk.Disk, config node.Config) *site {
	s.machines = append(s.machines, &machine{guarded: &s.guarded, site: s, name: folderOf(s.name, replica), replica: replica, host: host, disk: d, config: config})
	s.leader = s.machines[0]
	return s
}

func folderOf(site, replica string) string {
	if replica == "" {
		return site
	}
	return topology.ReplicaFolder(site, replica)
}

func (s *site) replicated() bool { return len(s.machines) > 1 }

// mostLocked reports whether something holds for a majority of the machines.
func (s *site) mostLocked(holds func(*machine) bool) bool {
	count := 0
	for _, m := range s.machines {
		if holds(m) {
			count++
		}
	}
	return 2*count > len(s.machines)
}

// disk returns that of the machine which serves, or last did.
func (s *site) disk() *disk.Disk {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader.disk
}

// serving returns the node that answers for the site now, if any.
func (s *site) serving() *node.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.servingLocked()
}

func (s *site) servingLocked() *node.Node {
	if !s.leader.answersLocked() {
		return nil
	}
	if s.replicated() {
		if term, leads := s.leader.node.Leading(); !leads || term != s.term {
			return nil
		}
	}
	return s.leader.node
}

// tenure is one unbroken stretch of serving.
type tenure struct {
	*node.Node
	term uint64
}

// awaitNode returns the node once it can answer, or one that is nil if ctx ends first.
func (s *site) awaitNode(ctx context.Context) (running tenure) {
	if !s.await(ctx, func() bool {
		running = tenure{s.servingLocked(), s.term}
		return running.Node != nil
	}) {
		return tenure{}
	}
	return running
}

// lasts reports whether the site is still served as it was.
func (s *site) lasts(t tenure) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return t == tenure{s.servingLocked(), s.term}
}

func (s *site) dial(ctx context.Context) (net.Conn, error) {
	return s.balance(ctx, func(m *machine) *pipe.Listener { return m.listener })
}

// balance waits until the site serves, and then hands clients to its running machines in turn, as a plain load balancer would.
func (s *site) balance(ctx context.Context, port func(*machine) *pipe.Listener) (net.Conn, error) {
	if s.replicated() {
		s.mu.Lock()
		killed := s.killed
		s.mu.Unlock()
		bubble.Sleep(ctx, time.Until(killed.Add(noticeTime)))
	}
	var listener *pipe.Listener
	if !s.await(ctx, func() bool {
		for listener == nil && s.servingLocked() != nil {
			s.turn++
			if m := s.machines[s.turn%len(s.machines)]; m.answersLocked() {
				listener = port(m)
			}
		}
		return listener != nil
	}) {
		return nil, ctx.Err()
	}
	return listener.Dial()
}
