package fedqueue

import (
	"cmp"
	"math"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
)

// A consumer that is quicker than the round trip would mostly wait for its next job. So a site also asks for work
// ahead of need: about what its consumers finish in two round trips. For slow jobs that is none.
const (
	maxReadAhead = 1 << 15
	// The window is this many round trips of what consumers have just finished, which lets it grow while they starve,
	growthRoundTrips = 6
	// and at most this many of what they could finish, going by how long they hold a job.
	capacityRoundTrips = 2

	// memory is the time constant of the decaying sums.
	memory    = time.Second
	minSample = 20 * time.Millisecond

	// The round trip is timed this often, while jobs are finished at about one a second or more.
	echoEvery   = 10 * time.Second
	echoFromJob = 1.2
	// An answer that takes longer has met an outage.
	maxRoundTrip = 3 * time.Second
)

// readAhead measures a queue's consumers and the sites that feed them. Its zero value is ready.
type readAhead struct {
	feeders map[string]*feeder

	last   queue.Credit
	lastAt time.Duration
	// Decaying sums: of jobs that entered the queue, of those finished, and of the seconds for which consumers held them.
	entered, finished, heldSeconds float64

	// perSecond is how fast jobs were finished in the last sample, which is about a round trip long.
	perSecond   float64
	sampleAt    time.Duration
	sampleAcked int64
}

// feeder is a site that has sent work.
type feeder struct {
	messages, bytes float64 // decaying sums
	roundTrips      [2]time.Duration
	// echo is when its round trip was last asked for, which also names the question.
	echo     time.Duration
	answered bool

	ahead int // jobs to ask it for, beyond the consumers' prefetch
	// These are as of its last grant.
	toldAhead int
	toldAcked int64
}

// roundTrip is the lesser of two, since a lost packet or a slow disk may lengthen one. It is 0 if none is known.
func (f *feeder) roundTrip() time.Duration {
	return min(f.roundTrips[0], cmp.Or(f.roundTrips[1], f.roundTrips[0]))
}

func (r *readAhead) noteArrival(site string, bytes int) {
	if r.feeders[site] == nil {
		if r.feeders == nil {
			r.feeders = map[string]*feeder{}
		}
		r.feeders[site] = &feeder{}
	}
	r.feeders[site].messages++
	r.feeders[site].bytes += float64(bytes)
}

func (r *readAhead) hearEcho(site string, echo, now time.Duration) {
	if f := r.feeders[site]; f != nil && !f.answered && f.echo != 0 && echo == f.echo {
		if f.answered = true; now-echo <= maxRoundTrip {
			f.roundTrips = [2]time.Duration{now - echo, f.roundTrips[0]}
		}
	}
}

// observe follows each change of the queue. It returns how soon it must be called even without one, or zero.
func (r *readAhead) observe(credit queue.Credit, now time.Duration) (wait time.Duration) {
	if r.lastAt == 0 || credit.Acked < r.last.Acked || credit.Entered < r.last.Entered {
		r.last, r.lastAt, r.sampleAt, r.sampleAcked = credit, now, now, credit.Acked // the counts are a new queue's
	}
	kept, period := math.Exp(-float64(now-r.lastAt)/float64(memory)), minSample
	r.entered = r.entered*kept + float64(credit.Entered-r.last.Entered)
	r.finished = r.finished*kept + float64(credit.Acked-r.last.Acked)
	r.heldSeconds = r.heldSeconds*kept + float64(r.last.Unacked)*memory.Seconds()*(1-kept)
	r.last, r.lastAt = credit, now
	for site, f := range r.feeders {
		if f.messages, f.bytes = f.messages*kept, f.bytes*kept; f.messages < 1e-6 && f.toldAhead == 0 && now-f.echo > echoEvery {
			delete(r.feeders, site)
			continue
		}
		period = max(period, f.roundTrip()*5/4) // work may come in bursts, a round trip apart
	}
	// A rise counts before its sample ends, so that the window grows in every round trip.
	elapsed := now - r.sampleAt
	if rate := float64(credit.Acked-r.sampleAcked) / max(elapsed, period).Seconds(); elapsed >= period {
		r.perSecond, r.sampleAt, r.sampleAcked = rate, now, credit.Acked
	} else {
		r.perSecond = max(r.perSecond, rate)
	}
	for _, f := range r.feeders {
		if f.ahead = r.aheadFor(f); f.ahead > 0 {
			wait = r.sampleAt + period - now
		}
	}
	return wait
}

// share is how much of the queue's work a site has lately brought.
func (r *readAhead) share(f *feeder) float64 { return f.messages / max(r.entered, f.messages, 1e-9) }

func (r *readAhead) aheadFor(f *feeder) int {
	c := r.last
	if c.Consumers == 0 || f.messages == 0 {
		return 0
	}
	slots := float64(c.FreeSlots + c.Unacked)
	capacity := slots * r.finished / max(r.heldSeconds, 1e-9)
	jobs := min(growthRoundTrips*r.perSecond, capacityRoundTrips*capacity)*f.roundTrip().Seconds() - slots
	// Work that was asked for must not overflow the queue.
	jobs = min(jobs, maxReadAhead, float64(c.MaxLength)/2, float64(c.MaxBytes)/2*f.messages/max(f.bytes, 1e-9))
	return int(max(jobs, 0) * r.share(f))
}

// reserved is how many ready jobs the consumers here will have finished before another site could begin them.
func (r *readAhead) reserved() (jobs int) {
	for _, f := range r.feeders {
		jobs += f.ahead
	}
	return jobs
}

// isDue reports whether a site's window has moved enough to be told again.
func (r *readAhead) isDue(site string) bool {
	f := r.feeders[site]
	return f != nil && (f.ahead < f.toldAhead/2 || (f.ahead == 0) != (f.toldAhead == 0) ||
		f.ahead > 0 && r.last.Acked-f.toldAcked > int64(f.ahead/16))
}

// extend adds to a grant that is about to go to a site.
func (r *readAhead) extend(grant Grant, site string) Grant {
	f := r.feeders[site]
	if f == nil {
		return grant
	}
	if f.toldAhead, f.toldAcked = f.ahead, r.last.Acked; f.ahead > 0 {
		grant.Window = uint64(max(f.ahead+int(r.share(f)*float64(r.last.FreeSlots-r.last.Ready)), 0))
	}
	if r.finished >= echoFromJob && (f.echo == 0 || r.lastAt-f.echo >= echoEvery) {
		f.echo, f.answered = r.lastAt, false
	}
	if !f.answered {
		grant.Echo = int64(f.echo) // in every grant until then, since each replaces the last
	}
	return grant
}
