package transport

import (
	"encoding/binary"
	"time"
)

// A path may pass heartbeats and little else, which would leave a link up and
// useless. So a QUIC sender now and then asks how many bytes have arrived.
const (
	// A tally is asked for once this much has been sent, and this long has passed, since the last.
	tallyBytes    = 4 << 10
	tallyInterval = 5 * time.Second

	// A tally is poor if less than half arrived, at less than this rate.
	poorBytesPerSecond = 2000
	maxPoorTallies     = 3
	// maxMissedTallies is how often the peer may be heard without answering.
	maxMissedTallies = 12
)

// tally is the state of that check.
type tally struct {
	at             time.Time
	sent, received uint64
	askedAt        time.Time
	sentWhenAsked  uint64
	missed, poor   int
}

// handleTally takes a question or an answer.
func (c *Conn) handleTally(datagram []byte) {
	if datagram[0] == askTallyDatagram {
		c.post(binary.BigEndian.AppendUint64([]byte{tallyDatagram}, c.carrier.counters().receivedBytes))
	} else if len(datagram) > 8 {
		c.tallied.Store(binary.BigEndian.Uint64(datagram[1:]))
	}
}

// stalled is called at each look at which the peer has been heard.
func (w *watcher) stalled(now counters) bool {
	t := &w.tally
	received := w.tallied.Load()
	switch {
	case t.askedAt.IsZero():
		if now.sentBytes-t.sent < tallyBytes || time.Since(t.at) < max(tallyInterval, 4*now.rtt) {
			return false
		}
		t.askedAt, t.sentWhenAsked, t.missed = time.Now(), now.sentBytes, 0
		w.tallied.Store(0)
	case received == 0:
		if t.missed++; t.missed >= maxMissedTallies && time.Since(t.askedAt) > max(2*tallyInterval, 16*now.rtt) {
			return true
		}
	default:
		arrived := received - min(t.received, received)
		if t.poor++; 2*arrived >= t.sentWhenAsked-t.sent || float64(arrived) >= poorBytesPerSecond*time.Since(t.at).Seconds() {
			t.poor = 0
		}
		t.at, t.sent, t.received, t.askedAt = time.Now(), t.sentWhenAsked, received, time.Time{}
		return t.poor >= maxPoorTallies
	}
	w.post([]byte{askTallyDatagram})
	return false
}
