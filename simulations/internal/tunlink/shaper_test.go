package tunlink

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestShaper(t *testing.T) {
	const sizeBytes, each = 1250, time.Millisecond // at 10 Mbit/s
	path := Conditions{RoundTrip: 100 * time.Millisecond, BitsPerSecond: 10e6, Queue: 20 * time.Millisecond}
	s, now := shaper{random: rand.New(rand.NewPCG(1, 2))}, time.Unix(1, 0)
	for i := range 30 {
		arrival, arrives := s.admit(path, now, sizeBytes)
		if want := path.RoundTrip/2 + time.Duration(i+1)*each; arrives != (i <= 20) || arrives && arrival.Sub(now) != want {
			t.Fatalf("packet %d of a burst: arrives %v after %v", i, arrives, arrival.Sub(now))
		}
	}
	lost := func(c Conditions) (count int) {
		for range 100_000 {
			now = now.Add(time.Second)
			if _, arrives := s.admit(c, now, sizeBytes); !arrives {
				count++
			}
		}
		return count
	}
	lossy, cut := path, path
	lossy.Loss, cut.Cut = 0.01, true
	if clean, lossy, cut := lost(path), lost(lossy), lost(cut); clean != 0 || lossy < 900 || lossy > 1100 || cut != 100_000 {
		t.Errorf("of 100,000 packets a clean path lost %d, a 1%% one %d and a cut one %d", clean, lossy, cut)
	}
}
