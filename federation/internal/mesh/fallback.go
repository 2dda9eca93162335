package mesh

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation/internal/peering"
	"github.com/ferrymq/ferry/topology"
)

const (
	// After so many QUIC connections in a row have died young, TCP is tried first.
	maxStrikes   = 2
	youth        = time.Minute
	meteredYouth = 3 * time.Minute

	relistenPause = 10 * time.Second
)

func transportName(overTCP bool) string {
	if overTCP {
		return "tcp"
	}
	return "quic"
}

func allows(link topology.Link, overTCP bool) bool {
	return link.Transport == "" || link.Transport == transportName(overTCP)
}

// judge learns from the end of a QUIC connection. It needs the mesh's mutex.
func (p *peer) judge(link topology.Link, lasted time.Duration, err error) {
	young := lasted < youth || link.Metered && lasted < meteredYouth
	switch code := peering.CodeOf(err); {
	case code == peering.Stalled:
		p.strikes = maxStrikes
	case !young:
		p.strikes = 0
	case code == peering.Silent:
		p.strikes++
	}
	if lasted > trialPlanOf(link).maxDelay {
		p.trialDelay = 0
	}
}

// acceptTCP serves the TCP port. While that is taken, links dialled to this site have only QUIC.
func (m *Mesh) acceptTCP() {
	for {
		listener, err := m.config.ListenTCP(m.ctx)
		if m.ctx.Err() != nil && listener == nil {
			return
		}
		m.mu.Lock()
		first := m.listenError == nil
		m.listenError = err
		m.mu.Unlock()
		if listener != nil {
			m.endpoint.ServeTCP(m.ctx, listener, func(conn *peering.Conn) { _ = m.serve(newSession(conn)) }) // serve records what matters
		}
		if err == nil {
			return
		}
		if first {
			m.log.Warn("other sites cannot reach this one over TCP; trying on", "error", err)
		}
		if !sleep(m.ctx, relistenPause) {
			return
		}
	}
}

// transportProblems needs m.mu.
func (m *Mesh) transportProblems(links []topology.Link) (problems []Problem) {
	needsPort := false
	for _, link := range links {
		needsPort = needsPort || allows(link, true)
		if up := m.peers[link.Peer].link(); up != nil && up.session.conn.OverTCP() && link.Transport == "" {
			problems = append(problems, Problem{Code: TCPFallback, Site: link.Peer, Message: fmt.Sprintf(
				`the link to %s runs over TCP because UDP did not get through, and returns to QUIC when it does; open the UDP port, or give the link transport = "tcp"`, link.Peer)})
		}
	}
	if needsPort && m.listenError != nil {
		problems = append(problems, Problem{Code: TCPUnavailable, Site: m.self, Message: fmt.Sprintf(
			"other sites cannot reach %s over TCP: %v; free that port, or listen on another", m.self, m.listenError)})
	}
	return problems
}
