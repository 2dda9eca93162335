package node_test

import (
	"testing"
	"time"
)

func TestASubscriptionStaysRemovedAndIsMadeAgainWhateverTheClock(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	check(t, b.connect().trySubscribe("old", true))
	n.lists("old 0/0", s...)
	restartAt := func(date time.Time) {
		a.stop()
		offset := time.Until(date)
		a.clock = func() time.Time { return time.Now().Add(offset) }
		a.start()
	}
	b.stop()
	restartAt(time.Unix(0, 0))
	a.connect().delete(audit)
	restartAt(time.Now())
	restartAt(time.Now().AddDate(0, 0, -1))
	check(t, a.connect().trySubscribe("new", true))
	b.start()
	n.lists("new 0/0", s...)
	_, deliveries := b.join("new", true)
	a.connect().publish("amq.topic", "new", "1")
	receive(t, deliveries, "1")
}
