package main

import (
	"slices"
	"strings"
	"testing"
)

func TestANodeThatIsKilledInsideAProgramPausesThatShovel(t *testing.T) {
	t.Parallel()
	// The comparison is one step, which takes no memory and never ends.
	const endless = "reduce range(60) as $i (1; [., .]) | . == ."
	network := newNetwork(t, "two-sites.toml", `
		[[queue]]
		name = "means"
		[[shovel]]
		name = "s"
		from = { site = "hub", exchange = "amq.topic" }
		to = { site = "hub", queue = "means" }
		jq = '`+endless+`'`)
	hub := network.site("hub").start()
	hub.ferry("pub", "--exchange", "amq.topic", `{"t": 1}`, `{"t": 2}`).exits(0)
	eventually(t, "the shovel is paused", func() bool {
		hub.ferry("pub", "--queue", "inbox", "other traffic").exits(0)
		hub.kill()
		var now scriptStatus
		return hub.start().get("/api/v1/status", &now) && slices.ContainsFunc(now.Problems, func(p scriptProblem) bool { return p.Code == "transform-paused" })
	})

	network.write(strings.Replace(network.source, endless, "select(.t > 1)", 1))
	ferry(t, "explain", network.file, "--from", "hub", "--exchange", "amq.topic", "--body", `{"t": 2}`).exits(0).prints(`out   {"t":2}`)
	network.apply(hub).exits(0).prints("select(.t > 1)")
	hub.receives("means", `{"t":2}`)
	hub.ferry("audit").exits(0).prints("1 filtered, 0 merged")
}
