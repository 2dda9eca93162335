// Package pace fits a link's batches to its speed: how large they are, whether
// they are compressed, and how long a capped link pauses between them.
// Its Budget rations what a metered link spends on everything but messages.
package pace

import (
	"cmp"
	"time"
)

const (
	// A batch holds the link for about this long, which is how long an urgent message waits for its turn.
	batchTime     = 50 * time.Millisecond
	minBatchBytes = 4 << 10
	maxBatchBytes = 256 << 10

	// zstd manages about 100 MB/s, so it pays only on a link well below that. A very
	// short round trip means a LAN, where a low rate means a busy processor instead.
	slowBytesPerSecond = 50e6
	// The thorough way manages half of that, and takes in several times the link's rate.
	spareBytesPerSecond  = 12.5e6
	crawlBytesPerSecond  = 1e6
	lanRoundTrip         = 2 * time.Millisecond
	minCompressBytes     = 200
	maxUncompressedSpell = 64 // batches, after one that did not shrink

	// Uncompressed frames outrun a link if, at this share of its rate, they would wait this long.
	busyShare = 0.8
	busyDelay = 20 * time.Millisecond
	maxDelay  = 500 * time.Millisecond
	// A link that is outrun with no queue and no loss is given this long to speed up.
	rampRoundTrips = 12
	// A link that has shown no strain for this long gets another chance to carry frames as they are.
	strainMemory = time.Minute

	// QUIC, UDP and IP add this much to each byte, and count against a cap.
	packetOverhead = 1.06
	// UDP and IP alone add this much.
	datagramOverhead = 1.024
	// firstWindowBytes is about what QUIC sends in its first round trip.
	firstWindowBytes = 32 << 10
)

// Link is the present state of a link.
type Link struct {
	RTT time.Duration
	// These are zero where the transport does not tell.
	LeastRTT    time.Duration
	LostPackets int64
	// SentBytes counts all the link's QUIC packets, repeats and stripes included. Only a cap needs it.
	SentBytes int64

	CapBitsPerSecond int64
	Metered          bool
}

// Pacer watches one link's writes. Its zero value is ready.
type Pacer struct {
	link   Link
	now    time.Time
	minRTT time.Duration

	// Decaying sums over recent writes, which block until QUIC has sent their last packet.
	bytes, seconds float64

	// owedBytes is what would be waiting for the link if nothing were compressed.
	owedBytes   float64
	outrunSince time.Time // and not compressing; or zero
	strainedAt  time.Time

	ratio     float64 // of the latest compressed batch; 0 if not compressing
	spell     int
	spellLeft int
	freeAt    time.Time
	// paidBytes has been counted against the cap, and has not yet shown in Link.SentBytes.
	paidBytes float64
}

// Observe comes before each batch.
func (p *Pacer) Observe(now time.Time, link Link) {
	if least := cmp.Or(link.LeastRTT, link.RTT); least > 0 && (p.minRTT == 0 || least < p.minRTT) {
		p.minRTT = least
	}
	if p.bytes == 0 {
		p.bytes, p.seconds = firstWindowBytes, link.RTT.Seconds()
	}
	if link.LostPackets > p.link.LostPackets || link.RTT > p.minRTT+p.minRTT/8+lanRoundTrip {
		p.strainedAt = now
	}
	p.owedBytes = max(p.owedBytes-busyShare*p.bytesPerSecond()*now.Sub(p.now).Seconds(), 0)
	sentBytes := link.SentBytes - p.link.SentBytes
	known := p.link.SentBytes > 0
	p.link, p.now = link, now
	if known && link.CapBitsPerSecond > 0 {
		p.settle(float64(sentBytes) * datagramOverhead)
	}
}

// settle counts against the cap what has left beyond the batches' own share, such as repeats of lost packets.
func (p *Pacer) settle(sentBytes float64) {
	if p.paidBytes -= sentBytes; p.paidBytes < 0 {
		p.pay(-p.paidBytes)
	}
	p.paidBytes = min(p.paidBytes, maxBatchBytes)
}

func (p *Pacer) pay(bytes float64) {
	p.paidBytes += bytes
	p.freeAt = p.freeAt.Add(time.Duration(bytes / p.capBytesPerSecond() * float64(time.Second)))
}

func (p *Pacer) capBytesPerSecond() float64 { return float64(p.link.CapBitsPerSecond) / 8 }

func (p *Pacer) bytesPerSecond() float64 {
	rate := p.bytes / max(p.seconds, 1e-9)
	if p.capBytesPerSecond() > 0 {
		return min(rate, p.capBytesPerSecond())
	}
	return rate
}

// BatchBytes is how much the next batch should hold before compression.
func (p *Pacer) BatchBytes() int { return p.batchBytes(maxBatchBytes) }

// SignedBatchBytes is BatchBytes for a batch that costs a signature, and so may be larger if the link is fast enough.
func (p *Pacer) SignedBatchBytes() int { return p.batchBytes(4 * maxBatchBytes) }

func (p *Pacer) batchBytes(most float64) int {
	onWire := max(p.bytesPerSecond()*batchTime.Seconds(), minBatchBytes)
	return int(min(onWire*max(p.ratio, 1), most))
}

// ShouldCompress says whether to try compressing a frame. If so, Compressed comes next.
func (p *Pacer) ShouldCompress(size int) bool {
	switch bottleneck := p.isBottleneck(size); {
	case !bottleneck && !p.link.Metered:
		p.ratio = 0
		return false
	case size < minCompressBytes:
		return false
	case p.spellLeft > 0:
		p.spellLeft--
		return false
	}
	return true
}

// isBottleneck counts in a frame, and says whether the link would hold it up. The rate
// alone does not tell, because QUIC starts slowly on any link with a long round trip.
func (p *Pacer) isBottleneck(size int) bool {
	rate, capped := p.bytesPerSecond(), p.link.CapBitsPerSecond > 0
	p.owedBytes = min(p.owedBytes, rate*maxDelay.Seconds()) + float64(size)
	fast := rate >= slowBytesPerSecond || !capped && p.minRTT < lanRoundTrip && rate >= crawlBytesPerSecond
	switch {
	case fast || p.owedBytes < rate*busyDelay.Seconds():
		p.outrunSince = time.Time{}
		return false
	case capped && rate == p.capBytesPerSecond() || p.now.Sub(p.strainedAt) < strainMemory:
		p.outrunSince = time.Time{}
		return true
	case p.outrunSince.IsZero() || p.owedBytes == float64(size):
		p.outrunSince = p.now
	case p.now.Sub(p.outrunSince) > rampRoundTrips*p.link.RTT:
		p.strainedAt = p.now
	}
	return false
}

// HasTimeToSpare reports whether the link is so much slower than the processor that the best compression pays.
func (p *Pacer) HasTimeToSpare() bool {
	if p.minRTT < lanRoundTrip && p.link.CapBitsPerSecond == 0 && !p.link.Metered {
		return false
	}
	return p.bytesPerSecond() < spareBytesPerSecond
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
	if p.capBytesPerSecond() == 0 {
		return 0
	}
	if earliest := began.Add(-batchTime); p.freeAt.Before(earliest) {
		p.freeAt = earliest
	}
	p.pay(float64(size) * packetOverhead)
	return p.freeAt.Sub(ended)
}
