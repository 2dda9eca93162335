package mesh

import "github.com/ferrymq/ferry/federation/internal/transport"

// Each leader of a replicated site is another start of it, with a key of its own. Its Raft term tells a successor from a clone.

// judgeStart decides between a peer's new connection and the one that it has. It returns the connection that is to give way.
func (m *Mesh) judgeStart(conn *transport.Conn, theirs hello) (dead *session, err error) {
	m.mu.Lock()
	old := m.peerLocked(conn.Peer).session
	succeeds := old != nil && m.otherTermLocked(old, conn, theirs.Term)
	m.mu.Unlock()
	switch {
	case !succeeds:
		return m.refuseClone(conn, theirs.Boot)
	case theirs.Term > old.term || !old.answers(): // terms start again when a site shrinks, or is wiped whole
		return old, nil
	}
	return nil, &transport.ClosedError{Code: transport.Replaced, Reason: "the site has a later leader"}
}

// otherTermLocked trusts the term only of a replica's key. A copy of any other could name one, and take the links of the real site.
func (m *Mesh) otherTermLocked(old *session, conn *transport.Conn, term uint64) bool {
	return old.term != term && m.versions.Keyring().ReplicaOf(conn.Peer, conn.Key) != ""
}
