package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
)

// reach tries round after round, until it has a connection or there is no more need of one.
func (d *dialler) reach(ctx context.Context) (winner attempt) {
	select {
	case <-d.answers: // from before the last connection
	default:
	}
	d.race, d.answered, d.needless = d.mesh.newRace(ctx, d.peer), false, false
	d.silence, d.tcpFailure = nil, nil
	defer d.race.end()
	for round := 0; winner.conn == nil && ctx.Err() == nil && d.plan(round); round++ {
		d.beginRound()
		winner = d.awaitRound()
	}
	return winner
}

// plan brings the schedule up to date, and reports whether to go on.
func (d *dialler) plan(round int) bool {
	m := d.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peer(d.peer)
	link, _ := m.current.Load().Topology.Link(m.self, d.peer)
	wantsTCP := link.Transport == "tcp" || link.Transport == "" && p.quic.prefersTCP() && m.config.DialTCP != nil
	sparesTCP := link.Metered && link.Transport == "" && p.quic.strikes < maxStrikes
	d.schedule, d.names = schedule{Link: link, round: round, wantsTCP: wantsTCP, sparesTCP: sparesTCP}, m.addressesOf(d.peer)
	d.metered, d.lookupLife = link.Metered, d.schedule.lookupLife()
	if d.tcpNews != m.news {
		d.tcp, d.tcpNews = backoff{}, m.news
	}
	return p.session == nil && len(d.names) > 0
}

func (d *dialler) mayTryTCP() bool { return d.mesh.config.DialTCP != nil && !d.tcp.holds() }

func (d *dialler) beginRound() {
	race, plan := d.race, d.schedule
	triesTCP := plan.triesTCP() && d.mayTryTCP() && race.spare.conn == nil && !d.needless
	d.visit(race.ctx, d.names, func(address net.Addr) {
		if plan.allows(false) {
			_ = d.door.Knock(address) // to the dialler this is one more knock unanswered
		}
		if triesTCP {
			race.start(attempt{overTCP: true, address: address, patience: plan.connectPatience()})
		}
	})
	if _, failure := d.resolved(d.names); failure != nil && plan.round > 0 {
		d.report(failure)
	}
	if address := d.anyAddress(d.names, nil); address != nil && !d.answered && !race.dialling && !d.drain.holds() && plan.dialsBlind(d.blindOnly) {
		race.start(attempt{blind: true, address: address, patience: blindPatience})
	}
	d.answered, d.needless = false, false
}

// awaitRound follows up answers and attempts until the next round is due, or one has won.
func (d *dialler) awaitRound() (winner attempt) {
	addresses, _ := d.resolved(d.names)
	knocks := len(addresses)
	if d.mesh.ownAddress() != "" {
		knocks *= 2 // the peer is knocking too
	}
	timer := time.NewTimer(d.schedule.interval(knocks))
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

func (d *dialler) follow(answer transport.Answer) {
	d.answered, d.silence = true, nil
	d.drain.observe(answer.RTT)
	at, worth := d.worthDialling(answer.News)
	d.needless = !worth && d.settled
	if !worth || d.race.dialling || d.drain.holds() || !d.schedule.allows(false) {
		return
	}
	d.race.dialling = true
	d.race.start(attempt{at: at, address: answer.Address, patience: d.patience})
	if d.schedule.wantsTCP && d.mayTryTCP() {
		d.race.start(attempt{overTCP: true, address: answer.Address, patience: d.schedule.connectPatience() + answer.RTT})
	}
}

func (d *dialler) wins(a attempt) bool {
	switch {
	case a.err != nil:
		d.failed(a)
	case a.overTCP == d.schedule.wantsTCP:
		return true
	case d.race.spare.conn != nil:
		a.discard()
	default:
		d.race.hold(a)
		if a.overTCP && d.schedule.allows(false) { // the path may have healed since the last knock
			d.knock(d.race.ctx, d.names)
		}
	}
	return false
}

func (d *dialler) failed(a attempt) {
	_, unconnected := errors.AsType[unconnectedError](a.err)
	_, unsent := errors.AsType[syscall.Errno](a.err)
	unanswered := errors.Is(a.err, transport.ErrNoAnswer)
	switch {
	case !d.schedule.allows(a.overTCP) || d.race.ctx.Err() != nil:
	case a.overTCP:
		// A proxy may accept connections while the path behind it is cut, which must not slow the heal.
		if !unconnected && d.metered || transport.CodeOf(a.err) == transport.Refused {
			d.tcp.lengthen(d.metered)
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
		// The quickest address to answer a knock may be on a path that loses larger packets.
		if other := d.anyAddress(d.names, a.address); other != nil && unanswered && !a.second {
			d.race.start(attempt{second: true, at: a.at, address: other, patience: a.patience})
			return
		}
		d.race.dialling = false
		d.mesh.noteQUICFailure(d.peer, a.err)
		d.drain.begin()
		d.conclude(a.at, 0, a.err, false)
		d.report(a.err)
	}
}

// reportSilence tells of TCP too, or an operator would look for a fault in UDP alone.
func (d *dialler) reportSilence() {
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

func (d *dialler) report(err error) {
	d.silence = nil // this is newer
	if d.race.ctx.Err() == nil {
		d.mesh.noteFailure(d.peer, err)
	}
}
