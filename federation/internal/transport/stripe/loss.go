package stripe

import (
	"math"
	"time"
)

const (
	// proofLosses is how many losses with no queue in sight show that a path loses packets by itself.
	proofLosses = 2
	// learnLosses is how many of them give its rate.
	learnLosses = 30
	// confirmLosses is how many end a trial early, if they come at about that rate.
	confirmLosses = 5
	// changeLosses is how many more than that rate allows, on one connection, show that the path has changed.
	changeLosses = 8

	// A path that has shown no queue after this many round trips on several connections gets a trial.
	// Later ones follow only a rise in loss.
	untriedRoundTrips = 40
	trialEvery        = 2 * time.Minute
)

// tally counts packets, and the connections that lost any. A burst of losses so counts once, as it does for QUIC.
type tally struct{ packets, losses float64 }

func (t *tally) add(other tally) {
	t.packets, t.losses = t.packets+other.packets, t.losses+other.losses
}

// lossJudge tells a path's own loss from that of a queue too short to show as delay. The first keeps
// its rate however much is sent, so a trial, in which far less is sent, measures it alone.
type lossJudge struct {
	own, recent tally
	learned     bool

	untried int       // readings in a row with a backlog on several connections, and no deep queue known
	triedAt time.Time // when the last trial began
	onTrial bool
	// deafUntil passes over the losses of what was sent before a cut.
	deafUntil time.Time
}

type verdict int

const (
	carryOn verdict = iota
	cutBack
	beginTrial
	endTrial
)

func (j *lossJudge) isLossy() bool { return j.own.losses >= proofLosses }

// weigh takes a reading. With a deep queue it asks for nothing, because delay tells of congestion sooner.
func (j *lossJudge) weigh(r reading, calm, deep bool) verdict {
	if r.at.Before(j.deafUntil) {
		return carryOn
	}
	if r.count == 1 && r.losses > 0 && !j.isLossy() {
		// One overflow loses packets for a round trip or two, and must not pass for several.
		if j.deafUntil = r.at.Add(2 * r.rtt); !calm {
			return carryOn
		}
	}
	j.recent.add(r.tally)
	expected := j.recent.packets * (j.own.losses + 1) / (j.own.packets + 1)
	enough := expected > learnLosses
	if j.onTrial {
		confirmed := j.recent.losses >= max(confirmLosses, 0.7*expected)
		if !confirmed && !enough && r.waiting {
			return carryOn
		}
		if confirmed || !enough {
			j.recent.add(j.own)
		}
		j.own, j.recent, j.learned, j.onTrial = j.recent, tally{}, true, false
		return endTrial
	}
	if j.untried++; deep || r.count == 1 || !r.waiting {
		j.untried = 0
	}
	worse := !deep && j.recent.losses > 1.5*expected+3*math.Sqrt(expected)+1
	switch {
	case r.count > 1 && (worse || j.triedAt.IsZero() && j.untried > 2*untriedRoundTrips) && r.at.Sub(j.triedAt) > trialEvery:
		j.triedAt, j.onTrial, j.recent, j.deafUntil = r.at, true, tally{}, r.at.Add(2*r.rtt)
		return beginTrial
	case r.count > 1 && worse:
		j.recent, j.deafUntil = tally{}, r.at.Add(2*r.rtt)
		return cutBack
	case worse && j.recent.losses >= changeLosses:
		j.own, j.recent, j.learned = j.recent, tally{}, false
	case enough && j.recent.losses < expected/3:
		// The path has got better, and what it still loses may be a queue's doing.
		j.own, j.recent, j.learned = tally{packets: j.recent.packets}, tally{}, false
	case enough:
		j.recent = tally{}
	}
	if calm && !j.learned {
		j.own.add(r.tally)
		j.learned = j.own.losses >= learnLosses
	}
	return carryOn
}
