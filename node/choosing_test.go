package node_test

import (
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/topology"
)

func TestAConsistentHashBehindAFederationRoutesAsExplained(t *testing.T) {
	t.Parallel()
	source := sites("a", "b") + topicAcross + `
		exchange = [{ name = "shards", type = "x-consistent-hash", at = "b", bind = [{ exchange = "amq.topic" }] }]
		queue = [
			{ name = "x", at = "b", consumer_timeout = "1h", bind = [{ exchange = "shards" }] },
			{ name = "y", at = "b", bind = [{ exchange = "shards", key = "2" }] },
		]`
	_, s := start(t, source)
	publisher, parsed, want := s[0].connect(), parse(t, source), map[string][]string{}
	for _, key := range numbered(20) {
		explained, err := parsed.Explain(topology.Question{From: "a", Exchange: "amq.topic", Key: key})
		check(t, err)
		queue := explained.Deliveries[0].Queue
		want[queue] = append(want[queue], key)
		publisher.publish("amq.topic", key, key)
	}
	equal(t, "queues in use", len(want), 2)
	for queue, keys := range want {
		s[1].connect().expect(queue, keys...)
	}
	s[1].connect().declare("own", rabbit.Table{"x-owner": "billing"})
	s[1].restart()
	s[1].manage("", `
		GET queues/%2F/own?columns=arguments => 200 "x-owner":"billing"
		GET queues/%2F/x?columns=arguments => 200 "x-consumer-timeout":3600000`)
}
