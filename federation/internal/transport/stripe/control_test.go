package stripe

import (
	"testing"
	"time"
)

// drive shows a controller one full connection, which loses a packet in a hundred, and says how long it took to want more.
func drive(c *controller, now *time.Time, duration time.Duration, rtt func(look int) time.Duration) (grewAfter time.Duration, grew bool) {
	began := *now
	for look := 0; now.Sub(began) < duration; look++ {
		*now = now.Add(testRTT / 2)
		r := reading{at: *now, rtt: rtt(look), usualRTT: rtt(look), leastRTT: testRTT, tally: tally{packets: 10}, windowBytes: 24e3, use: 1, waiting: true, count: 1}
		if look%10 == 9 {
			r.losses = 1
		}
		if c.look(r); c.targetBytes > 0 {
			return now.Sub(began), true
		}
	}
	return 0, false
}

func TestLongerPathIsNotTakenForAQueueForEver(t *testing.T) {
	c, now := &controller{}, time.Unix(0, 0)
	after, grew := drive(c, &now, time.Hour, func(int) time.Duration { return 2 * testRTT })
	if !grew || after < steadyFor || after > steadyFor+5*time.Second {
		t.Errorf("grew %v, after %v", grew, after)
	}
}

func TestQueueThatNeverEmptiesGetsOneConnection(t *testing.T) {
	c, now := &controller{}, time.Unix(0, 0)
	sawtooth := func(look int) time.Duration { return testRTT*3/2 + time.Duration(look%100)*time.Millisecond/2 }
	if after, grew := drive(c, &now, time.Hour, sawtooth); grew {
		t.Errorf("grew after %v", after)
	}
}

// backlogged is a reading of full windows that make up the target, with much more to send.
func backlogged(c *controller, now *time.Time) reading {
	*now = now.Add(testRTT / 2)
	window := max(c.targetBytes, 40e3)
	return reading{
		at: *now, rtt: testRTT, usualRTT: testRTT, leastRTT: testRTT, tally: tally{packets: window / 2400}, demand: demand{unsentBytes: 1e9},
		windowBytes: window, bytesPerSecond: window / testRTT.Seconds(), use: 1, waiting: true, count: int(window / 40e3),
	}
}

// ramped has met one stray loss, and then three round trips with none.
func ramped(now *time.Time) *controller {
	c := &controller{}
	for look := range 7 {
		r := backlogged(c, now)
		if look == 0 {
			r.losses, r.lostPackets = 1, 1
		}
		c.look(r)
	}
	return c
}

func TestSlowStartOutlivesAStrayLossButNotAnOverflow(t *testing.T) {
	now := time.Unix(0, 0)
	c := ramped(&now)
	reached, r := c.targetBytes, backlogged(c, &now)
	r.losses, r.lostPackets = 1, r.packets/4
	if c.look(r); reached < 8*40e3 || c.targetBytes >= reached || c.ramp.on || c.judge.isLossy() {
		t.Errorf("the target was %.0f, and then %+v", reached, c)
	}
}

func TestMemoryIsOnlyForTheSameIdlePath(t *testing.T) {
	for name, each := range map[string]struct {
		after, rtt  time.Duration
		unsentBytes float64
		resumes     bool
	}{
		"a burst":       {time.Minute, testRTT, 1e7, true},
		"a few frames":  {time.Minute, testRTT, 1e5, false},
		"a queue on it": {time.Minute, testRTT * 5 / 4, 1e7, false},
		"long after":    {2 * memoryLasts, testRTT, 1e7, false},
	} {
		now := time.Unix(0, 0)
		c := ramped(&now)
		c.targetBytes = 0
		if got := c.resume(each.unsentBytes, Path{LatestRTT: each.rtt, WindowBytes: testWindowBytes}, now.Add(each.after)); got != each.resumes {
			t.Errorf("%s: it resumed: %v", name, got)
		}
	}
}

func TestABusyProcessorIsNotTakenForAQueue(t *testing.T) {
	for late, keeps := range map[time.Duration]bool{0: false, 12 * time.Millisecond: true} {
		now := time.Unix(0, 0)
		c := ramped(&now)
		c.ramp, c.late, c.judge.own = ramp{endedAt: now}, late, tally{packets: 1000, losses: 10}
		before := c.targetBytes
		for range 20 {
			r := backlogged(c, &now)
			r.rtt, r.usualRTT, r.late = testRTT*13/10, testRTT*13/10, late
			c.look(r)
		}
		if kept := c.targetBytes >= before; kept != keeps {
			t.Errorf("with timers %v late, the target went from %.0f to %.0f", late, before, c.targetBytes)
		}
	}
}
