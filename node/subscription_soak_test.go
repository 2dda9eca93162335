package node_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
)

// Sites come and go, so that each makes, joins and removes one name and sets one key on stale knowledge.
func TestSitesAgreeAfterRandomSubscribingAndRetaining(t *testing.T) {
	if os.Getenv("FERRY_SOAK") == "" {
		t.Skip("set FERRY_SOAK=1 to run it")
	}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			n, all := start(t, sites("a", "b", "c")+topicAcross)
			random := rand.New(rand.NewPCG(seed, 0))
			members := map[*site][]*client{}
			for step := range 60 {
				s := all[random.IntN(len(all))]
				if s.Node == nil {
					s.start()
					continue
				}
				// A refusal is as good an answer as any here.
				switch c := s.connect(); random.IntN(12) {
				case 0, 1:
					s.stop()
				case 2:
					s.wipe()
				case 3, 4, 5:
					if c.trySubscribe([]string{"k", "#"}[random.IntN(2)], random.IntN(3) == 0) == nil {
						_, _ = c.Consume(audit, "", false, false, false, false, nil)
						members[s] = append(members[s], c)
					}
				case 6, 7:
					for _, member := range members[s] {
						_ = member.connection.Close()
					}
				case 8:
					_, _ = c.QueueDelete(audit, false, false, false)
				default:
					c.retain("k", fmt.Sprint(step))
				}
			}
			for _, s := range all {
				if s.Node == nil {
					s.start()
				}
			}
			clients := []*client{all[0].connect(), all[1].connect(), all[2].connect()}
			n.until("the sites agree, and count the members and messages that they have", func() bool {
				var consumers, messages, listedMembers, listedPending int64
				for _, s := range all {
					for _, queue := range s.Status().Queues {
						consumers, messages = consumers+int64(queue.Consumers), messages+int64(queue.Ready+queue.Unacked)
					}
				}
				listed, value := all[0].Status().Subscriptions, clients[0].retained()
				for _, each := range listed {
					listedMembers, listedPending = each.Members, each.Pending
				}
				return consumers == listedMembers && messages == listedPending && !slices.ContainsFunc(clients, func(c *client) bool {
					return !reflect.DeepEqual(c.site.Status().Subscriptions, listed) || c.retained() != value
				})
			})
		})
	}
}
