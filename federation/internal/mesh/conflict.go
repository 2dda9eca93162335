package mesh

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// Clones at different neighbours show in link records, which name the start of each neighbour.
// A site that sees another start than its own peer's challenges that peer, and says in
// its record that it answered. Once both have, the one with the worse rank closes its link.
const (
	// conflictDelay lets the records of a mere restart settle.
	conflictDelay = 5 * time.Second
	// A link that is younger than this when another start shows is the newcomer.
	newcomerAge = 10 * time.Second

	// A site outbids one other start's records at once so many times, and then only after a pause.
	// Two running starts would otherwise flood the network with them.
	freeOutbids = 3
	outbidPause = 15 * time.Second
)

// conflict is the state of a link whose peer seems to be connected elsewhere under another start. The mesh's mutex guards it.
type conflict struct {
	other     uint32 // the other start; 0 if there is none
	since     time.Time
	rank      linkstate.Rank // what the record says, once the peer has answered
	newcomer  bool
	asking    bool
	confirmed bool
}

// witness is another site's word that it has a link to another start of one of this site's peers.
type witness struct {
	linkstate.Neighbour
	relay bool
}

// outbidding counts the records of this site that another start has made.
type outbidding struct {
	boot  uint64
	count int
	until time.Time
}

// startOf shortens a boot for link records. It is never 0.
func startOf(boot uint64) uint32 { return uint32(boot>>38) | 1 }

// watchConflicts compares what others say of this site's peers with what it sees itself.
func (m *Mesh) watchConflicts(t *topology.Topology) {
	m.mu.Lock()
	defer m.mu.Unlock()
	witnesses := m.findWitnessesLocked(t)
	self, _ := t.Site(m.self)
	for name, p := range m.peers {
		if p.fencedStart != 0 && !slices.ContainsFunc(witnesses[name], func(w witness) bool { return w.relay && w.Start != p.fencedStart }) {
			p.fencedStart = 0
			m.reannounceLocked() // so that it dials again
		}
		if p.link() != nil {
			p.session.judgeConflictLocked(witnesses[name], self.Relay)
		}
	}
}

func (m *Mesh) findWitnessesLocked(t *topology.Topology) map[string][]witness {
	found := map[string][]witness{}
	for origin, record := range m.table.All() {
		if origin == m.self || !m.routes[origin].Live {
			continue
		}
		if p := m.peers[origin]; p.link() != nil && p.session.boot != record.Stamp.Boot {
			found[origin] = append(found[origin], witness{Neighbour: linkstate.Neighbour{Start: startOf(record.Stamp.Boot)}})
		}
		for _, neighbour := range record.Neighbours {
			p := m.peers[neighbour.Name]
			if neighbour.Start == 0 || p == nil || p.fencedStart == 0 && (p.link() == nil || startOf(p.session.boot) == neighbour.Start) {
				continue
			}
			if _, declared := t.Link(origin, p.name); declared {
				site, _ := t.Site(origin)
				found[p.name] = append(found[p.name], witness{neighbour, site.Relay})
			}
		}
	}
	return found
}

func (s *session) judgeConflictLocked(witnesses []witness, isRelay bool) {
	m := s.mesh
	c, start, other := &s.conflict, startOf(s.boot), uint32(0)
	witnesses = slices.DeleteFunc(witnesses, func(w witness) bool { return w.Start == start })
	for _, w := range witnesses {
		other = max(other, w.Start)
	}
	if other != c.other {
		if c.rank != linkstate.Unranked {
			m.changed.Raise()
		}
		if *c = (conflict{other: other, since: time.Now(), newcomer: time.Since(s.linkedAt) < newcomerAge}); other != 0 {
			time.AfterFunc(conflictDelay, m.changed.Raise)
		}
	}
	if other == 0 || time.Since(c.since) < conflictDelay {
		return
	}
	if c.rank == linkstate.Unranked {
		s.challengeLocked()
		return
	}
	c.confirmed = false
	for _, w := range witnesses {
		if w.Rank == linkstate.Unranked {
			continue
		}
		m.noteCloneLocked(s.peer.name)
		c.confirmed = true
		// Only a relay's word closes a link, or any edge could cut its hub off.
		if w.relay && (!isRelay || cmp.Or(cmp.Compare(c.rank, w.Rank), cmp.Compare(start, w.Start)) > 0) {
			s.peer.fencedStart = start
			refusal := clonedError(s.peer.name)
			s.dismissLocked(refusal.Code, refusal.Reason)
			return
		}
	}
}

func (s *session) challengeLocked() {
	m := s.mesh
	c, since := &s.conflict, s.conflict.since
	if c.asking {
		return
	}
	c.asking = true
	m.running.Go(func() {
		alive := s.answers()
		if !alive {
			wake.Sleep(s.conn.Context(), conflictDelay)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if !c.since.Equal(since) {
			return
		}
		if c.asking = false; alive && c.newcomer {
			c.rank = linkstate.Newcomer
		} else if alive {
			c.rank = linkstate.Incumbent
		}
		m.changed.Raise()
	})
}

func (m *Mesh) noteOutbidLocked(by uint64) {
	o := &m.outbidding
	if o.boot != by {
		o.boot, o.count = by, 0
	}
	if o.count++; o.count > freeOutbids && !time.Now().Before(o.until) {
		o.until = time.Now().Add(outbidPause)
		time.AfterFunc(outbidPause, m.changed.Raise)
	}
}

// hasOtherLinksLocked reports whether a peer could be connected to someone else too.
func (m *Mesh) hasOtherLinksLocked(t *topology.Topology, p *peer) bool {
	if p.countedIn != t {
		p.countedIn, p.links = t, len(t.Links(p.name))
	}
	return p.links > 1
}
