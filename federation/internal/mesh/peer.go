package mesh

import (
	"errors"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
	"github.com/ferrymq/ferry/topology"
)

// peer is what outlasts any one connection to a site. The mesh's mutex guards it.
type peer struct {
	name           string
	session        *session
	lastConnection uint64
	// refusedBoot was last turned away as a clone, and fencedStart is for as long as another is connected elsewhere.
	refusedBoot uint64
	fencedStart uint32
	clonedAt    time.Time
	// links is how many the site has in the topology countedIn.
	links     int
	countedIn *topology.Topology
	// forwarded is closed when the last OnLink call for this peer has returned.
	forwarded chan struct{}

	quic dial.QUICHistory

	since                    time.Time
	sentBytes, receivedBytes int64
	drops                    int
	lastError                string
	// left is set from the site's goodbye until its return.
	left bool
	// loggedRefusal keeps a refusal that repeats at every dial to one line of the log.
	loggedRefusal string
	// refused is set once a dial has been refused.
	refused bool
}

// peerLocked finds or adds a peer. Only sites with the operator's certificate or in a signed version get here.
func (m *Mesh) peerLocked(name string) *peer {
	p := m.peers[name]
	if p == nil {
		p = &peer{name: name, since: time.Now()}
		m.peers[name] = p
	}
	return p
}

// link returns the peer's link if it is up.
func (p *peer) link() *Link {
	if p == nil || p.session == nil || p.session.spent {
		return nil
	}
	return p.session.link
}

// sparedDrop takes back the drop counted for the loser of a race between two dials.
func (p *peer) sparedDrop(loser *session) {
	if loser.link != nil {
		p.drops--
	}
}

// release forgets a connection that has ended.
func (s *session) release() {
	m := s.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	p, stats, err := s.peer, s.conn.Stats(), s.conn.Err()
	p.sentBytes += stats.SentBytes
	p.receivedBytes += stats.ReceivedBytes
	if s.overdue != nil {
		s.overdue.Stop()
	}
	if s.link != nil && !s.conn.OverTCP() {
		p.quic.Judge(s.link.Settings(), time.Since(s.linkedAt), stats.RTT, err)
	}
	s.endLinkLocked(err)
	if p.session == s {
		closed, _ := errors.AsType[*transport.ClosedError](err)
		p.session, p.left = nil, closed != nil && closed.Remote && closed.Code == transport.Leaving
		if p.refusedBoot != 0 && p.refusedBoot != s.boot {
			p.refusedBoot = 0
			m.reannounceLocked() // so that the clone dials again
		}
		m.changed.Raise()
	}
	close(s.done)
}
