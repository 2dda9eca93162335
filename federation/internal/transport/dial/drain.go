package dial

import "time"

const (
	// A probe that takes this long has waited in a queue.
	queuedRTT = 1500 * time.Millisecond
	// QUIC waits for so many times as long as the probe did.
	drainRoundTrips = 3
	maxDrain        = 3 * time.Minute
)

// drain holds back QUIC dials while a slow path recovers from one that failed. QUIC repeats its first packets
// after a fifth of a second, which can queue up a minute's worth. Another dial would fail behind them and add its
// own, and no TCP connection would get through either. Where probes are answered promptly, nothing is held back.
type drain struct {
	rtt             time.Duration // of the latest probe
	failedAt, until time.Time
}

func (d *drain) holds() bool { return time.Now().Before(d.until) }

// begin is called when a dial has failed.
func (d *drain) begin() {
	d.failedAt = time.Now()
	d.extend()
}

// observe takes the round trip of a probe. Only those sent before the failure count, so
// that a path whose queue others keep full does not hold dials back for ever.
func (d *drain) observe(rtt time.Duration) {
	if d.rtt = rtt; time.Since(d.failedAt) < rtt {
		d.extend()
	}
}

func (d *drain) extend() {
	if wait := min(drainRoundTrips*d.rtt, maxDrain); d.rtt >= queuedRTT && wait > time.Until(d.until) {
		d.until = time.Now().Add(wait)
	}
}
