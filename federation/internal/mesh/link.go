package mesh

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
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

// Compact reports whether the peer reads predicted and split frames.
func (l *Link) Compact() bool { return l.session.compact }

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
	return l.peerVersion.Load().Compare(l.mesh.versions.Current().Ref()) >= 0
}

// declaredLinkLocked returns the link to conn's site, if the version on disk declares one that conn may carry.
func (m *Mesh) declaredLinkLocked(conn *transport.Conn) (topology.Link, bool) {
	if !m.versions.ListsSelf(m.versions.Synced()) || !m.versions.KeyringOf(m.versions.Synced()).Admits(conn.Peer, conn.Key) {
		return topology.Link{}, false
	}
	link, declared := m.versions.Synced().Topology.Link(m.self, conn.Peer)
	return link, declared && dial.Allows(link, conn.OverTCP())
}

func (s *session) startLinkLocked(settings topology.Link) {
	m := s.mesh
	link := &Link{mesh: m, session: s}
	link.ctx, link.end = context.WithCancelCause(s.conn.Context())
	link.refreshLocked(settings)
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
		m.log.Info("link up", "peer", p.name, "transport", dial.TransportName(s.conn.OverTCP()))
	}
	if s.conn.OverTCP() && settings.Transport == "" {
		p.quic.NoteOnTCP()
	}
	if history := p.quic; s.conn.OverTCP() && s.conn.Dialled {
		m.running.Go(func() {
			m.dialer.SeekQUIC(link, history, func(conn *transport.Conn, roundBytes int) {
				next := m.newSession(conn)
				if next.tried = runTrial(link.ctx, next, roundBytes) == nil; next.tried {
					_ = next.serve() // serve records what matters
				}
			})
		})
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

func (l *Link) refreshLocked(settings topology.Link) {
	version := l.session.theirs.Version
	l.settings.Store(&settings)
	l.peerVersion.Store(&version)
}

func (s *session) stopLinkLocked(cause error) {
	s.spent = true
	s.link.end(cause)
	// Deadlines stop the forwarder here without a word to the peer, whose
	// forwarder would close the connection before the new version had crossed it.
	past := time.Now().Add(-time.Second)
	_ = s.conn.Data.SetDeadline(past)
	_ = s.conn.Receipts.SetDeadline(past)
}

// endLinkLocked takes a session's link down, if it is up, and leaves the connection open.
func (s *session) endLinkLocked(cause error) {
	m := s.mesh
	if s.link == nil || s.spent {
		return
	}
	s.stopLinkLocked(cause)
	p := s.peer
	p.since, p.lastError, p.loggedRefusal = time.Now(), cause.Error(), cause.Error()
	p.drops++
	m.reroute = true
	m.changed.Raise()
	if m.ctx.Err() == nil {
		m.log.Warn("link down", "peer", p.name, "reason", cause)
	}
}

// maxOutboxBytes bounds the calls that wait for one link.
const maxOutboxBytes = 8 << 20

// Metered reports whether the topology says that the link's bytes are paid for.
func (l *Link) Metered() bool { return l.Settings().Metered }

// CarriedBytes counts both directions of every connection to the peer so far.
func (l *Link) CarriedBytes() int64 {
	l.mesh.mu.Lock()
	defer l.mesh.mu.Unlock()
	p, stats := l.session.peer, l.session.conn.Stats()
	return p.sentBytes + p.receivedBytes + stats.SentBytes + stats.ReceivedBytes
}

// Post queues a call's message for the control stream, and reports false if it does not fit.
func (l *Link) Post(message []byte) bool {
	l.mesh.mu.Lock()
	defer l.mesh.mu.Unlock()
	s := l.session
	if len(message) > maxFrameBytes || len(s.outbox)+len(message) > maxOutboxBytes {
		return false
	}
	s.outbox = appendFrame(s.outbox, callFrame, message)
	s.wake.Raise()
	return true
}

// HandshakeTime is how long the link's connection took to open.
func (l *Link) HandshakeTime() time.Duration { return l.session.conn.HandshakeTime }
