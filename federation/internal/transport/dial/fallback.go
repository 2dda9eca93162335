package dial

import (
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
)

// TransportName is the word that a topology and a status use.
func TransportName(overTCP bool) string {
	if overTCP {
		return "tcp"
	}
	return "quic"
}

// Allows reports whether a link may use a transport.
func Allows(link topology.Link, overTCP bool) bool {
	return link.Transport == "" || link.Transport == TransportName(overTCP)
}

// QUICHistory is how QUIC has fared with one peer, and says when TCP should be tried first.
type QUICHistory struct {
	// strikes counts the connections in a row that fell silent while young.
	strikes int
	// failures counts the dials and young connections in a row that failed for any cause.
	failures int
	// boot is the start of the peer that they were counted against.
	boot uint64
	// trialDelay is how long the next link on TCP stays there.
	trialDelay time.Duration
}

func (r *QUICHistory) prefersTCP() bool { return r.strikes >= maxStrikes || r.failures >= maxFailures }

// Fail counts a dial or a young connection that ended with err, unless one end closed it in good order.
func (r *QUICHistory) Fail(err error) {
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

// Meet forgives the failures from before a restart of the peer, which explains them. A peer that is killed falls silent, too.
func (r *QUICHistory) Meet(boot uint64) {
	if r.boot != boot && r.boot != 0 {
		r.strikes, r.failures = 0, 0
	}
	r.boot = boot
}

// Judge learns from the end of a link. On a slow path much of its life may have gone in waiting for an answer.
func (r *QUICHistory) Judge(link topology.Link, lasted, rtt time.Duration, err error) {
	worked := lasted - transport.SilenceAllowed(rtt)
	if worked < youth || link.Metered && worked < meteredYouth || transport.CodeOf(err) == transport.Stalled {
		r.Fail(err)
	} else {
		r.strikes, r.failures = 0, 0
	}
	if lasted > trialPlanOf(link).maxDelay {
		r.trialDelay = 0
	}
}

// NoteOnTCP says that a link which may use QUIC has come up over TCP.
func (r *QUICHistory) NoteOnTCP() { r.strikes = maxStrikes }

// NoteReturn says that a trial has brought the connection back to QUIC. One early death is then enough to leave it again.
func (r *QUICHistory) NoteReturn() { r.strikes, r.failures = maxStrikes-1, maxFailures-1 }

// PostponeTrials makes the next stay on TCP longer, in case this return does not last.
func (r *QUICHistory) PostponeTrials(link topology.Link) {
	plan := trialPlanOf(link)
	r.trialDelay = min(4*max(r.trialDelay, plan.pause), plan.maxDelay)
}
