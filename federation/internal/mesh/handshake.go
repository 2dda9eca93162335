package mesh

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/transport"
)

const helloTimeout = 30 * time.Second

var errSecondConnection = &transport.ClosedError{Code: transport.Replaced, Reason: transport.SecondConnection}

// serve runs a connection from its handshake to its end, and returns why it ended.
func (s *session) serve() error {
	m := s.mesh
	conn := s.conn
	defer context.AfterFunc(m.ctx, func() { conn.Close(transport.Leaving, "the site is shutting down") })()
	if conn.Request != nil {
		return m.serveApplicant(conn)
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer m.noteFenced(conn)
	if conn.Dialled {
		running.Go(conn.Watch) // no other dial starts while this one waits for its hello
	}
	if err := s.handshake(); err != nil {
		if refusal, ok := errors.AsType[*transport.ClosedError](err); ok {
			conn.Close(refusal.Code, refusal.Reason)
		}
		err = conn.Fail(err)
		if conn.Dialled && !conn.OverTCP() {
			dialSite{m}.NoteQUICFailure(conn.Peer, err)
		}
		return err
	}
	running.Go(func() { _ = conn.Fail(s.readControl()) })
	running.Go(func() { _ = conn.Fail(s.writeControl()) })
	conn.Serve(s.gossipHandlers())
	running.Wait()
	s.release()
	return conn.Err()
}

// gossipHandlers keep the directory from a site that the topology does not list.
func (s *session) gossipHandlers() transport.Handlers {
	return transport.Handlers{
		GossipPacket: func(packet []byte) {
			if s.listed.Load() {
				s.mesh.gossip.HandlePacket(s.conn.Peer, packet)
			}
		},
		GossipStream: func(stream net.Conn) {
			if s.listed.Load() {
				s.mesh.gossip.HandleStream(s.conn.Peer, stream)
			} else {
				_ = stream.Close()
			}
		},
	}
}

// handshake exchanges hellos, but for the acceptor's, which writeControl sends
// once the connection has been admitted.
func (s *session) handshake() error {
	m := s.mesh
	timeout := time.AfterFunc(helloTimeout+transport.SilenceAllowed(s.conn.HandshakeTime), func() { s.conn.Close(transport.Silent, "the handshake took too long") })
	defer timeout.Stop()
	if m.isRevoked(s.conn) {
		return revokedError(s.conn.Peer)
	}
	var err error
	if s.conn.Dialled {
		err = s.greet()
	} else {
		defer m.endpoint.AwaitHello(s.conn)()
		err = s.conn.AcceptStreams(s.conn.Context())
	}
	if err != nil {
		return err
	}
	if s.in == nil {
		s.in = bufio.NewReader(s.conn.Control)
	}
	if err := echoTrial(s); err != nil {
		return err
	}
	theirs, err := readHello(s.in)
	if err != nil {
		return err
	}
	dead, err := m.judgeStart(s.conn, theirs)
	if err != nil {
		return err
	}
	return s.admit(theirs, dead)
}

func (m *Mesh) isRevoked(conn *transport.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.versions.Revoked(conn.Key)
}

func (s *session) greet() error {
	m := s.mesh
	m.mu.Lock()
	p := m.peerLocked(s.conn.Peer)
	connected := p.session != nil && (!s.tried || !p.session.conn.OverTCP())
	s.id = transport.Random()
	mine := s.helloLocked()
	mine.Connection, mine.Replaces = s.id, p.lastConnection
	m.mu.Unlock()
	if connected {
		return errSecondConnection
	}
	_, err := s.conn.Control.Write(appendJSONFrame(nil, helloFrame, mine))
	return err
}

func (s *session) helloLocked() hello {
	s.greeted = true
	return hello{OldestProtocol: oldestProtocol, NewestProtocol: newestProtocol, Boot: s.mesh.boot, Term: s.mesh.config.Term, Stripes: true, Compact: true, Directory: true, announcement: s.announceLocked()}
}

// admit makes s the one connection to its peer, or says why it may not be. Another start's connection yields only if it is dead.
func (s *session) admit(theirs hello, dead *session) error {
	m := s.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	s.learnAdmissionLocked()
	p := m.peerLocked(s.conn.Peer)
	if refusal := m.objectionLocked(s.conn, theirs.Version); refusal != nil && p.session != nil {
		return refusal
	}
	s.peer, s.boot, s.view = p, theirs.Boot, linkstate.NewPeerView(p.name, theirs.Boot)
	s.striped, s.compact, s.reconciles, s.term = theirs.Stripes, theirs.Compact, theirs.Directory, theirs.Term
	if !s.conn.Dialled {
		s.id = theirs.Connection
	}
	if old := p.session; old != nil {
		switch rekeyed := !old.conn.Key.Equal(s.conn.Key); {
		case m.otherTermLocked(old, s.conn, s.term):
			if old != dead {
				return errSecondConnection // it came while the last one was being judged
			}
			old.dismissLocked(transport.Replaced, "the site has a new leader")
		case rekeyed && m.outranksLocked(old.conn, s.conn):
			return &transport.ClosedError{Code: transport.Refused, Reason: fmt.Sprintf("topology version %d lists site %s under another key; stop this node, or apply a topology from the operator folder that made it", m.versions.Latest().Number, p.name)}
		case rekeyed:
			old.dismissLocked(transport.Replaced, "the site has a new key")
		case old.boot != s.boot && old != dead:
			return errSecondConnection // it came while the last one was being challenged
		case old.boot != s.boot:
			old.dismissLocked(transport.Replaced, "the site restarted")
		case s.tried && old.conn.OverTCP():
			old.handOverLocked(s)
		case theirs.Replaces == old.id:
			old.dismissLocked(transport.Replaced, "the peer had given the connection up")
		case old.conn.Dialled != s.conn.Dialled && s.conn.Dialled != (m.self < p.name):
			return errSecondConnection // both dialled, and the lesser name's dial wins
		default:
			old.dismissLocked(transport.Replaced, errSecondConnection.Reason)
			p.sparedDrop(old)
		}
	}
	p.session, p.lastConnection, p.left = s, s.id, false
	p.quic.Meet(s.boot)
	s.theirs = theirs.announcement // nothing in a hello is a change
	s.hearLocked(theirs.announcement)
	return nil
}
