package mesh

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/topology"
)

const (
	// TCP is tried first after so many QUIC connections in a row have fallen silent while young, or so many have failed in any way.
	maxStrikes   = 2
	maxFailures  = 3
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

// quicRecord is how QUIC has fared with one peer, and says when TCP should be tried first.
type quicRecord struct {
	// strikes counts the connections in a row that fell silent while young.
	strikes int
	// failures counts the dials and young connections in a row that failed for any cause.
	failures int
	// boot is the start of the peer that they were counted against.
	boot uint64
	// trialDelay is how long the next link on TCP stays there.
	trialDelay time.Duration
}

func (r *quicRecord) prefersTCP() bool { return r.strikes >= maxStrikes || r.failures >= maxFailures }

// fail counts a dial or a young connection that ended with err, unless one end closed it in good order.
func (r *quicRecord) fail(err error) {
	switch transport.CodeOf(err) {
	case transport.Leaving, transport.Replaced, transport.InStep, transport.Refused, transport.Cloned:
		return
	case transport.Stalled:
		r.strikes = maxStrikes
	case transport.Silent:
		r.strikes++
	}
	r.failures++
}

// meet forgives the failures from before a restart of the peer, which explains them.
func (r *quicRecord) meet(boot uint64) {
	if r.boot != boot && r.boot != 0 {
		r.failures = 0
	}
	r.boot = boot
}

// judge learns from the end of a link. On a slow path much of its life may have gone in waiting for an answer.
func (r *quicRecord) judge(link topology.Link, lasted, rtt time.Duration, err error) {
	worked := lasted - transport.SilenceAllowed(rtt)
	if worked < youth || link.Metered && worked < meteredYouth || transport.CodeOf(err) == transport.Stalled {
		r.fail(err)
	} else {
		r.strikes, r.failures = 0, 0
	}
	if lasted > trialPlanOf(link).maxDelay {
		r.trialDelay = 0
	}
}

// noteQUICFailure counts a QUIC dial that made no link.
func (m *Mesh) noteQUICFailure(peer string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peer(peer).quic.fail(err)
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
			m.endpoint.ServeTCP(m.ctx, listener, func(conn *transport.Conn) { _ = m.serve(newSession(conn)) }) // serve records what matters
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
