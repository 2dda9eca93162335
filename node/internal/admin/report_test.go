package admin

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

func TestOnlyLastingQueuesAreListedAndTheTopologysComeFirst(t *testing.T) {
	var queues []vhosts.QueueDetails
	for _, spec := range []routing.QueueSpec{{Name: "\xff", Durable: true}, {Name: "amq.gen-1", Durable: true}, {Name: "fleeting"}} {
		queues = append(queues, vhosts.QueueDetails{Spec: spec})
	}
	for i := range 2 * maxListedQueues {
		queues = append(queues, vhosts.QueueDetails{Spec: routing.QueueSpec{Name: fmt.Sprint(i), Durable: true}})
	}
	queues = append(queues, vhosts.QueueDetails{Spec: routing.QueueSpec{Name: "zebra"}, Declared: true})
	if all := listed(queues, true); len(all) != maxListedQueues || all[0].Spec.Name != "zebra" || all[1].Spec.Name != "0" {
		t.Errorf("%d are listed, starting with %v", len(all), all[:2])
	}
	if declared := listed(queues, false); len(declared) != 1 {
		t.Errorf("a site that may not know of clients' queues is told of %d", len(declared))
	}
}
