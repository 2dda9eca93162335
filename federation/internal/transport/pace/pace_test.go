package pace

import (
	"math"
	"testing"
	"time"
)

// drive writes full batches to a link of a given rate, and returns the bytes a second that it achieved.
func drive(p *Pacer, rtt time.Duration, bytesPerSecond float64, capBits int64) float64 {
	start := time.Unix(0, 0)
	now, total := start, 0
	for range 500 {
		p.Observe(now, Link{RTT: rtt, CapBitsPerSecond: capBits})
		size := p.BatchBytes()
		p.ShouldCompress(size)
		ended := now.Add(time.Duration(float64(size) / bytesPerSecond * float64(time.Second)))
		now, total = ended.Add(max(p.Wrote(size, now, ended), 0)), total+size
	}
	return float64(total) / now.Sub(start).Seconds()
}

func TestBatchSizeAndCompressionFollowTheLink(t *testing.T) {
	for _, test := range []struct {
		name           string
		rtt            time.Duration
		bytesPerSecond float64
		capBits        int64
		batchBytes     int
		compress       bool
	}{
		{"loopback", 100 * time.Microsecond, 400e6, 0, maxBatchBytes, false},
		{"a busy processor on a LAN", time.Millisecond, 15e6, 0, maxBatchBytes, false},
		{"a fast WAN", 80 * time.Millisecond, 100e6, 0, maxBatchBytes, false},
		{"50 Mbit/s", 150 * time.Millisecond, 6.25e6, 0, maxBatchBytes, true},
		{"a satellite", 700 * time.Millisecond, 16e3, 0, minBatchBytes, true},
		{"a capped LAN", time.Millisecond, 100e6, 8e6, 50000, true},
	} {
		var p Pacer
		drive(&p, test.rtt, test.bytesPerSecond, test.capBits)
		if size, compress := p.BatchBytes(), p.ShouldCompress(10000); size != test.batchBytes || compress != test.compress {
			t.Errorf("%s: batches of %d bytes, compress %v", test.name, size, compress)
		}
	}
}

func TestCapLeavesRoomForPacketHeaders(t *testing.T) {
	if rate := drive(new(Pacer), time.Millisecond, 100e6, 512e3); rate < 59e3 || rate > 61e3 {
		t.Errorf("a cap of 64,000 bytes a second passed %.0f", rate)
	}
}

func TestRepeatsCountAgainstTheCap(t *testing.T) {
	var p Pacer
	start := time.Unix(0, 0)
	now, link := start, Link{RTT: time.Second, CapBitsPerSecond: 512e3}
	for range 500 {
		p.Observe(now, link)
		link.SentBytes += 5000
		now = now.Add(max(p.Wrote(4000, now, now), 0))
	}
	if rate := float64(link.SentBytes) * datagramOverhead / now.Sub(start).Seconds(); rate < 63e3 || rate > 64.5e3 {
		t.Errorf("a cap of 64,000 bytes a second passed %.0f", rate)
	}
}

func TestDataThatDoesNotShrinkIsRarelyTried(t *testing.T) {
	var p Pacer
	p.Observe(time.Unix(0, 0), Link{RTT: time.Second, Metered: true})
	tries := 0
	for range 1000 {
		if p.ShouldCompress(8000) {
			tries++
			if p.Compressed(8000, 8010) {
				t.Fatal("the larger form was chosen")
			}
		}
	}
	if tries < 10 || tries > 25 {
		t.Errorf("tried %d of 1000 batches", tries)
	}
}

// ramp drives a link that starts slowly, as QUIC does, and shows a queue once it is full.
// It returns when it first compressed, or zero.
func ramp(rtt time.Duration, bytesPerSecond float64) time.Duration {
	var p Pacer
	start := time.Unix(0, 0)
	for now := start; now.Sub(start) < 40*rtt; {
		link := Link{RTT: rtt, LeastRTT: rtt}
		rate := firstWindowBytes / rtt.Seconds() * math.Exp2(float64(now.Sub(start)/rtt))
		if rate >= 2*bytesPerSecond {
			link.RTT = rtt * 3 / 2
		}
		p.Observe(now, link)
		size := p.BatchBytes()
		if p.ShouldCompress(size) {
			return now.Sub(start) + 1
		}
		ended := now.Add(time.Duration(float64(size) / min(rate, bytesPerSecond) * float64(time.Second)))
		p.Wrote(size, now, ended)
		now = ended
	}
	return 0
}

func TestSlowStartIsNotTakenForASlowLink(t *testing.T) {
	const rtt = 150 * time.Millisecond
	if at := ramp(rtt, 125e6); at != 0 {
		t.Errorf("1 Gbit/s was compressed after %v", at)
	}
	if at := ramp(rtt, 6.25e6); at < 5*rtt || at > 7*rtt {
		t.Errorf("50 Mbit/s, which fills in 6 round trips, was compressed after %v", at)
	}
}

func TestLinkWithTimeToSpareStopsCompressing(t *testing.T) {
	var p Pacer
	drive(&p, 150*time.Millisecond, 6.25e6, 0)
	p.Observe(p.now.Add(time.Second), Link{RTT: 150 * time.Millisecond, LostPackets: 1})
	if p.ShouldCompress(10_000) {
		t.Error("a batch that takes the link 2 ms was compressed")
	}
}
