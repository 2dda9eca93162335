package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
)

// reach tries round after round, until it has a connection or there is no more need of one.
func (d *linkDialer) reach(ctx context.Context) (winner attempt) {
	select {
	case <-d.answers: // from before the last connection
	default:
	}
	d.race, d.answered, d.needless = d.dialer.newRace(ctx, d.peer), false, false
	d.silence, d.tcpFailure = nil, nil
	defer d.race.end()
	for round := 0; winner.conn == nil && ctx.Err() == nil && d.plan(round); round++ {
		d.beginRound()
		winner = d.awaitRound()
	}
	return winner
}

// plan brings the schedule up to date, and reports whether to go on.
func (d *linkDialer) plan(round int) bool {
	dialer := d.dialer
	p := dialer.Site.Peer(d.peer)
	link, _ := dialer.Site.Topology().Link(dialer.Self, d.peer)
	wantsTCP := link.Transport == "tcp" || link.Transport == "" && p.QUIC.prefersTCP() && dialer.DialTCP != nil
	sparesTCP := link.Metered && link.Transport == "" && p.QUIC.strikes < maxStrikes
	d.schedule, d.names = schedule{Link: link, round: round, wantsTCP: wantsTCP, sparesTCP: sparesTCP}, p.Addresses
	d.metered, d.lookupLife = link.Metered, d.schedule.lookupLife()
	if d.tcpRevision != p.Revision {
		d.tcp, d.tcpRevision = backoff.State{}, p.Revision
	}
	return p.Disconnected == nil && len(d.names) > 0
}

func (d *linkDialer) mayTryTCP() bool { return d.dialer.DialTCP != nil && !d.tcp.Waiting() }

func (d *linkDialer) beginRound() {
	race, plan := d.race, d.schedule
	triesTCP := plan.triesTCP() && d.mayTryTCP() && race.spare.conn == nil && !d.needless
	d.visit(race.ctx, d.names, func(address net.Addr) {
		if plan.allows(false) {
			_ = d.prober.Probe(address) // to the dialler this is one more probe unanswered
		}
		if triesTCP {
			race.start(attempt{overTCP: true, address: address, timeout: plan.connectTimeout()})
		}
	})
	if _, failure := d.resolved(d.names); failure != nil && plan.round > 0 {
		d.report(failure)
	}
	if address := d.anyAddress(d.names, nil); address != nil && !d.answered && !race.dialling && !d.drain.holds() && plan.dialsBlind(d.blindOnly) {
		race.start(attempt{blind: true, address: address, timeout: blindTimeout})
	}
	d.answered, d.needless = false, false
}

// awaitRound follows up answers and attempts until the next round is due, or one has won.
func (d *linkDialer) awaitRound() (winner attempt) {
	addresses, _ := d.resolved(d.names)
	probes := len(addresses)
	if d.dialer.Site.Listens() {
		probes *= 2 // the peer is probing too
	}
	timer := time.NewTimer(d.schedule.interval(probes))
	defer timer.Stop()
	for {
		select {
		case answer := <-d.answers:
			d.follow(answer)
		case a := <-d.race.results:
			if d.wins(a) {
				return a
			}
		case <-d.race.grace:
			return d.race.takeSpare()
		case <-timer.C:
			return attempt{}
		case <-d.race.ctx.Done():
			return attempt{}
		}
	}
}

func (d *linkDialer) follow(answer transport.Answer) {
	d.answered, d.silence = true, nil
	d.drain.observe(answer.RTT)
	at, worth := d.worthDialling(answer.Revision)
	d.needless = !worth && d.settled
	if !worth || d.race.dialling || d.drain.holds() || !d.schedule.allows(false) {
		return
	}
	d.race.dialling = true
	d.race.start(attempt{at: at, address: answer.Address, timeout: d.timeout})
	if d.schedule.wantsTCP && d.mayTryTCP() {
		d.race.start(attempt{overTCP: true, address: answer.Address, timeout: d.schedule.connectTimeout() + answer.RTT})
	}
}

func (d *linkDialer) wins(a attempt) bool {
	switch {
	case a.err != nil:
		d.failed(a)
	case a.overTCP == d.schedule.wantsTCP:
		return true
	case d.race.spare.conn != nil:
		a.discard()
	default:
		d.race.hold(a)
		if a.overTCP && d.schedule.allows(false) { // the path may have healed since the last probe
			d.probe(d.race.ctx, d.names)
		}
	}
	return false
}

func (d *linkDialer) failed(a attempt) {
	_, unconnected := errors.AsType[unconnectedError](a.err)
	_, unsent := errors.AsType[syscall.Errno](a.err)
	unanswered := errors.Is(a.err, transport.ErrNoAnswer)
	switch {
	case !d.schedule.allows(a.overTCP) || d.race.ctx.Err() != nil:
	case a.overTCP:
		// A proxy may accept connections while the path behind it is cut, which must not slow the heal.
		if !unconnected && d.metered || transport.CodeOf(a.err) == transport.Refused {
			d.tcp.Fail(retryPolicy(d.metered))
		}
		if d.tcpFailure = a.err; !d.schedule.allows(false) {
			d.report(a.err)
		} else if d.silence != nil {
			d.reportSilence()
		}
	case a.blind && unanswered && !unsent:
		d.silence = fmt.Errorf("no answer from %s over UDP", d.names[0])
		d.reportSilence()
	case a.blind:
		d.report(a.err)
	default:
		// The quickest address to answer a probe may be on a path that loses larger packets.
		if other := d.anyAddress(d.names, a.address); other != nil && unanswered && !a.second {
			d.race.start(attempt{second: true, at: a.at, address: other, timeout: a.timeout})
			return
		}
		d.race.dialling = false
		d.dialer.Site.NoteQUICFailure(d.peer, a.err)
		d.drain.begin()
		d.conclude(a.at, 0, a.err, false)
		d.report(a.err)
	}
}

// reportSilence tells of TCP too, or an operator would look for a fault in UDP alone.
func (d *linkDialer) reportSilence() {
	silence := d.silence
	unconnected, ok := errors.AsType[unconnectedError](d.tcpFailure)
	switch {
	case d.tcpFailure == nil:
		d.report(silence)
	case ok && unconnected.timedOut():
		d.report(fmt.Errorf("%w or TCP", silence))
	case ok:
		d.report(fmt.Errorf("%w, and %w", silence, d.tcpFailure))
	default:
		d.report(fmt.Errorf("%w, and over TCP: %w", silence, d.tcpFailure))
	}
	d.silence = silence
}

func (d *linkDialer) report(err error) {
	d.silence = nil // this is newer
	if d.race.ctx.Err() == nil {
		d.dialer.Site.NoteFailure(d.peer, err)
	}
}
