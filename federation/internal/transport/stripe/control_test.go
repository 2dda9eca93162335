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
