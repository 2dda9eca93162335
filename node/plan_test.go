package node_test

import (
	"errors"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestAPlanCountsAtEverySiteWithinReachAndNamesTheRest(t *testing.T) {
	t.Parallel()
	base := sites("a", "b", "c")
	n, s := start(t, base+"queue = [{ name = 'q', vhost = 'shop', at = 'b' }]")
	for range 2 {
		s[1].expect("", "POST /api/v1/queues/q/messages?vhost=shop", "held", 200, "")
	}
	s[2].stop()
	var plan node.Plan
	n.until("b has answered, and c has not", func() bool {
		var err error
		plan, err = s[0].Apply(t.Context(), s[0].sign(sites("a", "b")), false)
		equal(t, "refused", errors.Is(err, node.ErrStranded), true)
		return len(plan.NotAsked) == 1 && len(plan.Stranded) == 2
	})
	equal(t, "not asked", plan.NotAsked[0].Site, "c")
	equal(t, "the far site", plan.Stranded[0].Site, "b")
	equal(t, "its count", plan.Stranded[0].Messages, 2)
	equal(t, "the absent site's count", plan.Stranded[1].Messages, -1)
}

func TestAPlanShowsClientsQueuesOnlyToThoseWhoSeeThemInAReport(t *testing.T) {
	t.Parallel()
	base := sites("a", "b", "c", "d") + "site.a.relay = false\nsite.c.relay = false\nsite.c.manages = 'b'\n"
	n, s := start(t, base)
	client := s[1].connect()
	client.declare("q", nil)
	client.publish("", "q", "held")
	after := parse(t, base+"queue = [{ name = 'q', type = 'stream', at = 'b' }]")
	for _, i := range []int{1, 2, 3, 0} { // the site itself, its manager, a relay, and last a stranger
		want := min(i, 1)
		n.until("every site answers, with only what "+s[i].name+" may know", func() bool {
			plan, err := s[i].Plan(after)
			return err == nil && len(plan.NotAsked) == 0 && len(plan.Stranded) == want
		})
	}
}
