package node_test

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"
)

func TestTheLastOfManyMQTTSubscriptionsIsAnnounced(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("dc", "shop")+"federation = [{ exchange = 'amq.topic', across = '*', demand = true }]\n")
	sender, crowd := all[0].device("sender"), all[1].device("crowd")
	for i := range 150 {
		crowd.listen(fmt.Sprint("device/", i))
	}
	n.until("a message arrives", func() bool {
		sender.send(&paho.Publish{Topic: "device/149", QoS: 1})
		return len(crowd.inbox) > 0
	})
}
