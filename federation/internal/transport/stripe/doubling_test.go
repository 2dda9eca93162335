package stripe

import (
	"testing"
	"time"
)

// lossyLooks shows a doubling readings of 50 packets, with a loss in one of so many, and says for what share of them it was on.
func lossyLooks(d *doubling, now *time.Time, duration time.Duration, has room, singleEvery, doubleEvery int) float64 {
	on, looks := 0, int(duration/(testRTT/2))
	for look := range looks {
		*now = now.Add(testRTT / 2)
		r, every := reading{at: *now, rtt: testRTT, tally: tally{packets: 50}, count: 1}, singleEvery
		if d.on {
			on, every = on+1, doubleEvery
		}
		if every > 0 && look%every == every-1 {
			r.losses = 1
		}
		d.look(r, has)
	}
	return float64(on) / float64(looks)
}

func TestDoublingNeedsLossAndRoomAndMustHelp(t *testing.T) {
	for name, c := range map[string]struct {
		has                      room
		singleEvery, doubleEvery int
		least, most              float64
	}{
		"lossy":            {ample, 5, 500, 0.98, 1},
		"clean":            {ample, 0, 0, 0, 0},
		"a rare loss":      {ample, 100, 0, 0, 0},
		"a backlog":        {needed, 5, 0, 0, 0},
		"a queue":          {crowded, 5, 0, 0, 0},
		"copies lost, too": {ample, 5, 5, 0, 0.02},
	} {
		d, now := &doubling{}, time.Unix(0, 0)
		if share := lossyLooks(d, &now, 20*time.Minute, c.has, c.singleEvery, c.doubleEvery); share < c.least || share > c.most {
			t.Errorf("%s: it was on for %.3f of the time", name, share)
		}
	}
}

func TestDoublingLapsesOnceLossEnds(t *testing.T) {
	d, now := &doubling{}, time.Unix(0, 0)
	lossyLooks(d, &now, time.Minute, ample, 5, 0)
	wasOn := d.on
	if lossyLooks(d, &now, doublingTerm, ample, 0, 0); !wasOn || d.on {
		t.Errorf("on: %v, and then %v", wasOn, d.on)
	}
}
