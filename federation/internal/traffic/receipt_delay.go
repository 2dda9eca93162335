package traffic

import "time"

const (
	// Receipts wait only once batches have come for steadyAfter, with no pause above steadyGap.
	steadyAfter = 5 * time.Second
	steadyGap   = 2 * time.Second
	// receiptInterval is how often a trickle is answered. With lateBy, it stays below the time after which the sender's monitor asks for news.
	receiptInterval = 3200 * time.Millisecond
	lateBy          = 300 * time.Millisecond
)

// receiptDelay lets one receipt answer several batches of a steady trickle. A receipt that follows a batch at once
// shares the packet of QUIC's own acknowledgement, so it goes with the last batch that is expected in each interval.
type receiptDelay struct {
	steadySince, arrivedAt, sentAt time.Time
	gap                            time.Duration // the longest of the recent ones
}

// arrive notes a batch whose receipt may wait, and returns how long to wait for another.
func (d *receiptDelay) arrive(now time.Time) time.Duration {
	gap := now.Sub(d.arrivedAt)
	if gap > steadyGap {
		d.steadySince, gap = now, 0
	}
	d.arrivedAt, d.gap = now, max(gap, d.gap-d.gap/8)
	left := receiptInterval - now.Sub(d.sentAt)
	if now.Sub(d.steadySince) < steadyAfter || left < d.gap {
		return 0
	}
	return min(3*d.gap, left+lateBy)
}
