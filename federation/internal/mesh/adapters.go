package mesh

import (
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
	"github.com/ferrymq/ferry/topology"
)

// dialSite is the mesh as package dial sees it.
type dialSite struct{ *Mesh }

func (m dialSite) Topology() *topology.Topology { return m.versions.Current().Topology }

func (m dialSite) Listens() bool { return m.ownAddress() != "" }

func (m dialSite) Peer(name string) dial.Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := dial.Peer{Addresses: m.addressesOfLocked(name), Reachable: m.routes[name].Live, Revision: m.revision, Revised: m.revised}
	if p := m.peers[name]; p != nil {
		if view.Linked, view.QUIC = p.link() != nil, p.quic; p.session != nil {
			view.Disconnected = p.session.done
		}
	}
	return view
}

func (m dialSite) Serve(conn *transport.Conn) (linked bool, err error) {
	s := m.newSession(conn)
	err = s.serve()
	return s.link != nil, err
}

// NoteFailure records why a link is not up. It logs the first failure and each new refusal.
func (m dialSite) NoteFailure(name string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, code := m.peerLocked(name), transport.CodeOf(err)
	if p.link() != nil || code == transport.Replaced {
		return
	}
	first := p.lastError == ""
	p.lastError = err.Error()
	refused := code.IsRefusal()
	p.refused = p.refused || refused
	if first || refused && p.lastError != p.loggedRefusal {
		p.loggedRefusal = p.lastError
		m.log.Warn("cannot reach a site; dialling goes on", "peer", name, "error", err)
	}
}

// NoteQUICFailure counts a QUIC dial that made no link.
func (m dialSite) NoteQUICFailure(peer string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peerLocked(peer).quic.Fail(err)
}

func (m *Mesh) newCallRouter() *rpc.Router {
	find := func(peerOf func(site string) string) func(string) rpc.Link {
		return func(site string) rpc.Link {
			m.mu.Lock()
			defer m.mu.Unlock()
			if link := m.peers[peerOf(site)].link(); link != nil {
				return link
			}
			return nil
		}
	}
	return rpc.NewRouter(m.ctx, rpc.Config{
		Self: m.self, Running: &m.running,
		IsRelay: func(name string) bool {
			site, _ := m.versions.Current().Topology.Site(name)
			return site.Relay
		},
		LinkTo: find(func(peer string) string { return peer }),
		Toward: find(func(site string) string {
			if route := m.routes[site]; route.Live {
				return route.Next
			}
			return ""
		}),
	})
}

// receiveCall heeds only the session that carries the peer's link.
func (s *session) receiveCall(data []byte) error {
	m := s.mesh
	var from rpc.Link
	m.mu.Lock()
	if link := s.peer.link(); link != nil && link.session == s {
		from = link
	}
	m.mu.Unlock()
	return m.Calls.Receive(from, data)
}
