package main

import (
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// link gives the site's first link.
func (s *testSite) link() federation.LinkStatus {
	var status node.Status
	if !s.get("/api/v1/status?scope=local", &status) {
		return federation.LinkStatus{}
	}
	return status.Links[0]
}

func TestAnOperatorPausesALinkAndTracesWhatWaits(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge")
	hub.ferry("link", "pause", "edge", "--for", "1d").exits(0).prints("paused for", "edge will be told")
	hub.kill()
	hub.start()
	edge.start().running.await("it hears of the pause", func() bool { return edge.link().State == "paused" })
	edge.ferry("pub", "--exchange", "events", "--key", "door.open", "--count", "3", "event {n}").exits(0)
	edge.ferry("status").exits(0).prints("link-paused", "an operator at hub")
	edge.ferry("trace", "--exchange", "events", "--key", "door.open", "--wait", "50ms").exits(1).prints("the link to hub is paused; it is behind 3 messages")

	edge.ferry("link", "cap", "hub", "2Mbit").exits(0).prints("paused for", "capped at 2000 kbit/s")
	edge.ferry("link", "resume", "hub").exits(0).prints("neither paused nor capped")
	edge.ferry("trace", "--exchange", "events", "--key", "door.open", "--to", "hub", "--wait", "50s").exits(0).prints("on the link to hub", "enters queue inbox: 3 ready")
	hub.receives("inbox", "event 1", "event 2", "event 3")
	hub.ferry("trace", "--queue", "inbox", "--json").exits(0).prints(`"reached": true`, `"ready": 0`)

	edge.ferry("link", "pause", "a/b").exits(1).logs(`no link to "a/b"`)
	edge.ferry("link", "cap", "hub", "512").exits(1).logs("with a unit")
	edge.ferry("trace", "--exchange", "evnts").exits(1).logs("no exchange 'evnts'")
	edge.ferry("trace", "--exchange", "events", "--to", "moon").exits(1).logs(`no site "moon"`)
	edge.ferry("trace").exits(2)
}
