// Package pace fits a link's batches to its speed: how large they are, whether
// they are compressed, and how long a capped link pauses between them.
package pace

import "time"

const (
	// A batch holds the link for about this long, which is how long an urgent message waits for its turn.
	batchTime     = 50 * time.Millisecond
	minBatchBytes = 4 << 10
	maxBatchBytes = 256 << 10

	// zstd manages about 100 MB/s, so it pays only on a link well below that. A very
	// short round trip means a LAN, where a low rate means a busy processor instead.
	slowBytesPerSecond   = 25e6
	crawlBytesPerSecond  = 4e6
	lanRoundTrip         = 2 * time.Millisecond
	minCompressBytes     = 200
	maxUncompressedSpell = 64 // batches, after one that did not shrink

	// QUIC, UDP and IP add this much to each byte, and count against a cap.
	packetOverhead = 1.06
	// firstWindowBytes is about what QUIC sends in its first round trip.
	firstWindowBytes = 32 << 10
)

// Pacer watches one link's writes. Its zero value is ready.
type Pacer struct {
	minRTT            time.Duration
	capBytesPerSecond float64
	metered           bool

	// Decaying sums over recent writes, which block until QUIC has sent their last packet.
	bytes, seconds float64

	ratio     float64 // of the latest compressed batch; 0 if not compressing
	spell     int
	spellLeft int
	freeAt    time.Time
}

// Observe takes the link's present round trip and settings.
func (p *Pacer) Observe(rtt time.Duration, capBitsPerSecond int64, metered bool) {
	if rtt > 0 && (p.minRTT == 0 || rtt < p.minRTT) {
		p.minRTT = rtt
	}
	if p.bytes == 0 {
		p.bytes, p.seconds = firstWindowBytes, rtt.Seconds()
	}
	p.capBytesPerSecond, p.metered = float64(capBitsPerSecond)/8, metered
}

func (p *Pacer) bytesPerSecond() float64 {
	rate := p.bytes / max(p.seconds, 1e-9)
	if p.capBytesPerSecond > 0 {
		return min(rate, p.capBytesPerSecond)
	}
	return rate
}

// BatchBytes is how much the next batch should hold before compression.
func (p *Pacer) BatchBytes() int {
	onWire := max(p.bytesPerSecond()*batchTime.Seconds(), minBatchBytes)
	return int(min(onWire*max(p.ratio, 1), maxBatchBytes))
}

// ShouldCompress says whether to try compressing a frame. If so, Compressed comes next.
func (p *Pacer) ShouldCompress(size int) bool {
	rate := p.bytesPerSecond()
	limited := p.minRTT > lanRoundTrip || p.capBytesPerSecond > 0
	switch {
	case size < minCompressBytes:
		return false
	case !p.metered && rate >= crawlBytesPerSecond && (rate >= slowBytesPerSecond || !limited):
		p.ratio = 0
		return false
	case p.spellLeft > 0:
		p.spellLeft--
		return false
	}
	return true
}

// Compressed takes the result of compressing, and says whether to send that form.
func (p *Pacer) Compressed(before, after int) bool {
	p.ratio = float64(before) / float64(after)
	switch {
	case p.ratio >= 1.1:
		p.spell = 0
	case before >= minBatchBytes:
		p.spell = min(2*p.spell+1, maxUncompressedSpell)
		p.spellLeft = p.spell
	}
	return after < before
}

// Wrote takes the timing of a write, and says how long to pause to stay under the cap.
func (p *Pacer) Wrote(size int, began, ended time.Time) time.Duration {
	// A write that fits a packet or two returns at once, and says nothing of the link.
	if size >= minBatchBytes/2 {
		p.bytes = p.bytes*0.9 + float64(size)
		p.seconds = p.seconds*0.9 + ended.Sub(began).Seconds()
	}
	if p.capBytesPerSecond == 0 {
		return 0
	}
	if earliest := began.Add(-batchTime); p.freeAt.Before(earliest) {
		p.freeAt = earliest
	}
	p.freeAt = p.freeAt.Add(time.Duration(float64(size) * packetOverhead / p.capBytesPerSecond * float64(time.Second)))
	return p.freeAt.Sub(ended)
}
