package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
)

// A clone and a restart both show as a second start of one site. What tells them
// apart is whether the first start still answers once the second is known.
const (
	// cloneMemory outlasts the pause between a refused clone's dials.
	cloneMemory = 2 * time.Minute
	// A challenge waits this long beyond some round trips: briefly at first, since a restarted site is waiting too.
	briefTimeout = 500 * time.Millisecond
	longTimeout  = 5 * time.Second
	// challengeBytes is enough for QUIC to answer with a reset, if the site has restarted on the same port.
	challengeBytes = 64
)

// challenges are the questions "are you still there?" on one connection. The mesh's mutex guards them.
type challenges struct {
	wanted, sent, answered uint64
	accuse                 bool          // tell the peer that it has a clone
	heard                  chan struct{} // closed at the next answer
	owed                   uint64        // the peer's question, until it is answered
}

func (c *challenges) appendDue(frames []byte) []byte {
	if c.sent < c.wanted {
		body := make([]byte, challengeBytes)
		if binary.BigEndian.PutUint64(body, c.wanted); c.accuse {
			body[8] = 1
		}
		c.sent, frames = c.wanted, appendFrame(frames, challengeFrame, body)
	}
	if c.owed != 0 {
		c.owed, frames = 0, appendFrame(frames, responseFrame, binary.BigEndian.AppendUint64(nil, c.owed))
	}
	return frames
}

func (s *session) receiveChallenge(body []byte, isResponse bool) error {
	m := s.mesh
	if len(body) < 8 {
		return errors.New("a challenge is cut short")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c, number := &s.challenges, binary.BigEndian.Uint64(body)
	if !isResponse {
		if len(body) > 8 && body[8] == 1 && s.listed.Load() {
			m.noteCloneLocked(m.self)
		}
		c.owed = number
		s.wake.Raise()
	} else if c.answered = number; c.heard != nil {
		close(c.heard)
		c.heard = nil
	}
	return nil
}

// answers reports whether the node at the other end is running now.
func (s *session) answers() bool {
	m := s.mesh
	m.mu.Lock()
	c, timeout := &s.challenges, briefTimeout+4*s.conn.Stats().RTT
	if c.accuse = s.peer.cloned(); s.peer.refusedBoot != 0 {
		timeout += longTimeout // a few lost packets must not hand the link to a clone
	}
	c.wanted++
	number := c.wanted
	m.mu.Unlock()
	s.wake.Raise()
	for late := time.After(timeout); ; {
		m.mu.Lock()
		if c.heard == nil {
			c.heard = make(chan struct{})
		}
		heard, answered := c.heard, c.answered >= number
		m.mu.Unlock()
		if answered {
			return true
		}
		select {
		case <-heard:
		case <-late:
			return false
		case <-s.conn.Context().Done():
			return false
		}
	}
}

// refuseClone lets the start that has the connection keep it, if that still runs. It returns the connection that does not.
func (m *Mesh) refuseClone(conn *transport.Conn, boot uint64) (dead *session, err error) {
	m.mu.Lock()
	p := m.peerLocked(conn.Peer)
	old, held := p.session, p.fencedStart == startOf(boot)
	m.mu.Unlock()
	other := old != nil && old.boot != boot && old.conn.Key.Equal(conn.Key)
	if !held && (!other || !old.answers()) {
		return old, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The first could be the last words of a start that has since died.
	if held || p.refusedBoot == boot {
		m.noteCloneLocked(p.name)
	}
	p.refusedBoot = boot
	return nil, clonedError(p.name)
}

func clonedError(site string) *transport.ClosedError {
	return &transport.ClosedError{Code: transport.Cloned, Reason: fmt.Sprintf("another node is running as site %s; stop one of them", site)}
}

// noteFenced learns from a connection's end that this node is a clone.
func (m *Mesh) noteFenced(conn *transport.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	closed, _ := errors.AsType[*transport.ClosedError](conn.Err())
	if closed != nil && closed.Remote && closed.Code == transport.Cloned && m.versions.Keyring().Admits(conn.Peer, conn.Key) {
		m.noteCloneLocked(m.self)
	}
}

func (m *Mesh) noteCloneLocked(site string) {
	p := m.peerLocked(site)
	if !p.cloned() {
		m.log.Error("two nodes are running as one site; stop one of them", "cloned", site)
	}
	p.clonedAt = time.Now()
}

func (p *peer) cloned() bool {
	return !p.clonedAt.IsZero() && time.Since(p.clonedAt) < cloneMemory || p.link() != nil && p.session.conflict.confirmed
}
