package mesh

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/topology"
)

// Link is a declared link from the moment it comes up until it goes down.
type Link struct {
	mesh        *Mesh
	session     *session
	ctx         context.Context
	end         context.CancelCauseFunc
	settings    atomic.Pointer[topology.Link]
	peerVersion atomic.Pointer[identity.Ref]
}

// Peer names the site at the other end.
func (l *Link) Peer() string { return l.session.conn.Peer }

// Settings returns what the topology says of the link now.
func (l *Link) Settings() topology.Link { return *l.settings.Load() }

// RTT returns the smoothed round-trip time.
func (l *Link) RTT() time.Duration { return l.session.conn.Stats().RTT }

// Context ends with the link. Reads and writes then fail too.
func (l *Link) Context() context.Context { return l.ctx }

// Data is the stream for messages.
func (l *Link) Data() io.ReadWriter { return l.session.conn.Data }

// Receipts is a stream that outranks Data and never waits for Data to be read.
func (l *Link) Receipts() io.ReadWriter { return l.session.conn.Receipts }

// Close takes the link down, after which it is dialled again. It waits for the
// connection to stop, so call it outside any lock.
func (l *Link) Close(reason error) {
	if l.ctx.Err() != nil {
		return // the connection may still be delivering the version that ended the link
	}
	if l.mesh.ctx.Err() != nil {
		return // the goodbye is on its way
	}
	text := "the link was closed"
	if reason != nil {
		text = reason.Error()
	}
	l.session.conn.Close(transport.Failed, text)
}

// WaitCurrent returns once the peer has stored a topology version at least as new as this site's.
func (l *Link) WaitCurrent(ctx context.Context) error {
	for !l.peerIsCurrent() {
		l.mesh.mu.Lock()
		progress := l.session.progress
		l.mesh.mu.Unlock()
		if l.peerIsCurrent() {
			break
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		}
	}
	return nil
}

func (l *Link) peerIsCurrent() bool {
	return l.peerVersion.Load().Compare(l.mesh.current.Load().Ref()) >= 0
}

// declaredLink returns the link to conn's site, if the version on disk declares one that conn may carry. It needs m.mu.
func (m *Mesh) declaredLink(conn *transport.Conn) (topology.Link, bool) {
	if !m.listsSelf(m.synced) || !m.synced.Admits(conn.Peer, conn.Key) {
		return topology.Link{}, false
	}
	link, declared := m.synced.Topology.Link(m.self, conn.Peer)
	return link, declared && allows(link, conn.OverTCP())
}

// startLink needs m.mu.
func (m *Mesh) startLink(s *session, settings topology.Link) {
	link := &Link{mesh: m, session: s}
	link.ctx, link.end = context.WithCancelCause(s.conn.Context())
	link.refresh(settings)
	if s.overdue != nil {
		s.overdue.Stop()
		s.overdue = nil
	}
	p := s.peer
	s.link, s.linkedAt, p.lastError, p.loggedRefusal = link, time.Now(), "", ""
	m.reroute = true
	if s.handedOver {
		m.log.Info("link back on QUIC", "peer", p.name)
	} else {
		p.since = time.Now()
		m.log.Info("link up", "peer", p.name, "transport", transportName(s.conn.OverTCP()))
	}
	if s.conn.OverTCP() && settings.Transport == "" {
		p.quic.strikes = maxStrikes
	}
	if delay := p.quic.trialDelay; s.conn.OverTCP() && s.conn.Dialled {
		m.running.Go(func() { m.seekQUIC(link, delay) })
	}
	if m.config.OnLink == nil {
		return
	}
	before, finished := p.forwarded, make(chan struct{})
	p.forwarded = finished
	m.running.Go(func() {
		defer close(finished)
		if before != nil {
			<-before
		}
		if link.ctx.Err() == nil {
			m.config.OnLink(link)
			link.Close(nil)
		}
	})
}

// refresh needs the mesh's mutex.
func (l *Link) refresh(settings topology.Link) {
	version := l.session.theirs.Version
	l.settings.Store(&settings)
	l.peerVersion.Store(&version)
}

// stopLink needs the mesh's mutex.
func (s *session) stopLink(cause error) {
	s.spent = true
	s.link.end(cause)
	// Deadlines stop the forwarder here without a word to the peer, whose
	// forwarder would close the connection before the new version had crossed it.
	past := time.Now().Add(-time.Second)
	_ = s.conn.Data.SetDeadline(past)
	_ = s.conn.Receipts.SetDeadline(past)
}

// endLink takes a session's link down, if it is up, and leaves the connection open. It needs m.mu.
func (m *Mesh) endLink(s *session, cause error) {
	if s.link == nil || s.spent {
		return
	}
	s.stopLink(cause)
	p := s.peer
	p.since, p.lastError, p.loggedRefusal = time.Now(), cause.Error(), cause.Error()
	p.drops++
	m.reroute = true
	m.changed.raise()
	if m.ctx.Err() == nil {
		m.log.Warn("link down", "peer", p.name, "reason", cause)
	}
}
