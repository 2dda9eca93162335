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

var errSecondConnection = &transport.ClosedError{Code: transport.Replaced, Reason: "another connection joins these sites"}

// serve runs a connection from its handshake to its end, and returns why it ended.
func (m *Mesh) serve(s *session) error {
	conn := s.conn
	defer context.AfterFunc(m.ctx, func() { conn.Close(transport.Leaving, "the site is shutting down") })()
	var running sync.WaitGroup
	defer running.Wait()
	defer m.noteHeldApart(conn)
	if conn.Dialled {
		running.Go(conn.Watch) // no other dial starts while this one waits for its hello
	}
	if err := m.handshake(s); err != nil {
		if refusal, ok := errors.AsType[*transport.ClosedError](err); ok {
			conn.Close(refusal.Code, refusal.Reason)
		}
		err = conn.Fail(err)
		if conn.Dialled && !conn.OverTCP() {
			m.noteQUICFailure(conn.Peer, err)
		}
		return err
	}
	running.Go(func() { _ = conn.Fail(m.readControl(s)) })
	running.Go(func() { _ = conn.Fail(m.writeControl(s)) })
	conn.Serve(m.gossipHandlers(s))
	running.Wait()
	m.release(s)
	return conn.Err()
}

// gossipHandlers keep the directory from a site that the topology does not list.
func (m *Mesh) gossipHandlers(s *session) transport.Handlers {
	return transport.Handlers{
		GossipPacket: func(packet []byte) {
			if s.listed.Load() {
				m.gossip.HandlePacket(packet)
			}
		},
		GossipStream: func(stream net.Conn) {
			if s.listed.Load() {
				m.gossip.HandleStream(stream)
			} else {
				_ = stream.Close()
			}
		},
	}
}

// handshake exchanges hellos, but for the acceptor's, which writeControl sends
// once the connection has been admitted.
func (m *Mesh) handshake(s *session) error {
	timeout := time.AfterFunc(helloTimeout+transport.SilenceAllowed(s.conn.HandshakeTime), func() { s.conn.Close(transport.Silent, "the handshake took too long") })
	defer timeout.Stop()
	if m.isRevoked(s.conn) {
		return revokedError(s.conn.Peer)
	}
	var err error
	if s.conn.Dialled {
		err = m.greet(s)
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
	dead, err := m.refuseClone(s.conn, theirs.Boot)
	if err != nil {
		return err
	}
	return m.admit(s, theirs, dead)
}

func (m *Mesh) isRevoked(conn *transport.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.revoked(conn.Key)
}

func (m *Mesh) greet(s *session) error {
	m.mu.Lock()
	p := m.peer(s.conn.Peer)
	connected := p.session != nil && (!s.tried || !p.session.conn.OverTCP())
	s.id = transport.Random()
	mine := m.hello(s)
	mine.Connection, mine.Replaces = s.id, p.lastConnection
	m.mu.Unlock()
	if connected {
		return errSecondConnection
	}
	_, err := s.conn.Control.Write(appendJSONFrame(nil, helloFrame, mine))
	return err
}

// hello needs m.mu.
func (m *Mesh) hello(s *session) hello {
	s.greeted = true
	return hello{OldestProtocol: oldestProtocol, NewestProtocol: newestProtocol, Boot: m.boot, Stripes: true, announcement: m.announce(s)}
}

// admit makes s the one connection to its peer, or says why it may not be. Another start's connection yields only if it is dead.
func (m *Mesh) admit(s *session, theirs hello, dead *session) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peer(s.conn.Peer)
	s.peer, s.boot, s.audience = p, theirs.Boot, linkstate.NewAudience(p.name, theirs.Boot)
	s.striped = theirs.Stripes
	if !s.conn.Dialled {
		s.id = theirs.Connection
	}
	if old := p.session; old != nil {
		switch rekeyed := !old.conn.Key.Equal(s.conn.Key); {
		case rekeyed && m.latest.Admits(p.name, old.conn.Key) && !m.revoked(old.conn.Key) && !m.latest.KeysOf(p.name)[0].Equal(s.conn.Key):
			return &transport.ClosedError{Code: transport.Refused, Reason: fmt.Sprintf("topology version %d lists site %s under another key; stop this node, or apply a topology from the operator folder that made it", m.latest.Number, p.name)}
		case rekeyed:
			m.dismiss(old, transport.Replaced, "the site has a new key")
		case old.boot != s.boot && old != dead:
			return errSecondConnection // it came while the last one was being challenged
		case old.boot != s.boot:
			m.dismiss(old, transport.Replaced, "the site restarted")
		case s.tried && old.conn.OverTCP():
			m.handOver(old, s)
		case theirs.Replaces == old.id:
			m.dismiss(old, transport.Replaced, "the peer had given the connection up")
		case old.conn.Dialled != s.conn.Dialled && s.conn.Dialled != (m.self < p.name):
			return errSecondConnection // both dialled, and the lesser name's dial wins
		default:
			m.dismiss(old, transport.Replaced, errSecondConnection.Reason)
			p.sparedDrop(old)
		}
	}
	p.session, p.lastConnection, p.left = s, s.id, false
	p.quic.meet(s.boot)
	s.theirs = theirs.announcement // nothing in a hello is a change
	m.hear(s, theirs.announcement)
	return nil
}
