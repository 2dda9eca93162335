package journal

import "time"

// Nack is a delivery that its consumer did not take. It is not among the arrivals.
type Nack struct {
	Arrival
	Requeued bool // if not, it was rejected for good
}

// Transaction is some messages of one publisher that must take effect together or not at all.
type Transaction struct {
	Messages []int
	// MayCommit says that the commit was sent, and was not refused.
	MayCommit bool
}

// Replay is one request to a site to replay its parked messages.
type Replay struct {
	Site string
	At   time.Duration
	Most int // how many it placed; math.MaxInt if the site did not answer
}

// Between reports whether the replay began at the site, from one moment to another.
func (r Replay) Between(site string, from, to time.Duration) bool {
	return r.Site == site && from <= r.At && r.At <= to
}
