package node_test

import (
	"strings"
	"testing"
)

func TestABacklogFromBeforeAMendedFilterIsParkedAtTheHub(t *testing.T) {
	t.Parallel()
	source := sites("a", "b", "c") + `
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "q", at = "c", bind = [{ exchange = "x", key = "#" }] }]
		federation = [{ exchange = "x", from = "a", to = "b" }, { exchange = "x", from = "b", to = "c", keys = ["typo"] }]`
	n, s := start(t, source)
	n.cut(s[0], s[1])
	n.cut(s[0], s[2])
	s[0].connect().publish("x", "sale", "1", "2")
	_, err := s[1].Apply(t.Context(), s[1].sign(strings.Replace(source, "typo", "sale", 1)), false)
	check(t, err)
	n.heal(s[0], s[1])
	n.heal(s[0], s[2])
	s[1].awaitParked(2)
	s[1].replay(2, 0)
	n.settle()
	s[0].connect().publish("x", "sale", "3")
	n.settle()
	s[2].connect().expect("q", "1", "2", "3")
	equal(t, "a problem", s[1].hasProblem("messages-parked"), false)
}

func TestReplaysAtTwoHubsMakeOneMessage(t *testing.T) {
	t.Parallel()
	source := sites("a", "b", "c", "d") + `
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "q", at = "d", bind = [{ exchange = "x", key = "#" }] }]
		federation = [{ exchange = "x", from = "a", to = ["b", "c"] }, { exchange = "x", from = ["b", "c"], to = "d", keys = ["typo"] }]`
	n, s := start(t, source)
	s[0].connect().publish("x", "sale", "same", "same")
	s[1].awaitParked(2)
	s[2].awaitParked(2)
	s[1].apply(strings.Replace(source, "typo", "sale", 1), false)
	n.settle()
	for _, hub := range s[1:3] {
		hub.replay(2, 0)
		n.settle()
		s[3].restart()
	}
	s[3].connect().expect("q", "same", "same")
	s[3].counts(0, 0)
}
