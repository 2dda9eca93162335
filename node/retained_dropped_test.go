package node_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestARetainedValueCrossesOnceIfItsBacklogDropsNothing(t *testing.T) {
	t.Parallel()
	for _, backlog := range []string{`keep = "latest"`, `max_age = "1h"`, `max_bytes = "1MiB", overflow = "drop-oldest"`} {
		n, s := start(t, sites("a", "b")+fmt.Sprintf(`federation = [{ exchange = "amq.topic", across = "*", backlog = { %s } }]`, backlog))
		check(t, s[1].connect().trySubscribe("none", true))
		n.lists("none 0/0", s[0]) // so the sites have met
		n.settle()
		before := s[0].sent("b").Accepted
		for _, value := range []string{"1", "2", "3"} {
			s[0].connect().retain("k", value)
		}
		n.retains("k=3", s...)
		n.settle()
		equal(t, "sent under "+backlog, s[0].sent("b").Accepted-before, 3)
	}
}

func TestAValueFollowsItsDroppedMessageOverALinkThatStaysUp(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("v", 100_000) // it is stored in pieces
	for _, backlog := range []string{`keep = "latest"`, `max_age = "1s"`, `max_bytes = "128KiB", overflow = "drop-oldest"`} {
		n, s := start(t, sites("a", "b")+fmt.Sprintf(`federation = [{ exchange = "amq.topic", across = "*", backlog = { %s } }]`, backlog))
		a, b := s[0], s[1]
		c := a.connect()
		c.retain("k", "first")
		n.retains("k=first", s...)
		n.settle()
		before := a.sent("b").Accepted
		n.cut(a, b)
		c.retain("k", large)
		c.publish("amq.topic", "k", large)
		n.until("the message is dropped, and a copy waits", func() bool { return a.sent("b").Accepted-before == 3 })
		n.heal(a, b)
		n.retains("k="+large, b)
	}
}
