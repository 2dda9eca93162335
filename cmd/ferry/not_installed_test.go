package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestASiteThatHasNeverJoinedIsNoIncident(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", `[[federation]]`, `exchange = "amq.fanout"`, `from = "hub"`, `to = "edge"`,
		`[[queue]]`, `name = "news"`, `at = "edge"`, `bind = [{ exchange = "amq.fanout" }]`)
	hub, edge := network.site("hub").start(), network.site("edge")
	hub.ferry("pub", "--exchange", "amq.fanout", "held").exits(0)
	hub.await("the backlog is shown", func(s scriptStatus) bool { return s.backlog("edge") == 1 })
	hub.ferry("status").exits(0).prints("2 sites: 1 ok, 1 not installed.", "No problems.")
	hub.ferry("audit").exits(0).prints("Every message is accounted for.", "held at hub; edge is not installed")

	response, err := http.Get("http://" + hub.http + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	for _, series := range []string{`sites{state="not installed"}`, `link_not_installed{peer="edge"}`, `backlog_not_installed{to="edge"}`, `backlog_messages{to="edge"}`} {
		if !strings.Contains(string(page), "ferry_"+series+" 1\n") {
			t.Errorf("%s is not 1 in\n%s", series, page)
		}
	}

	// Once it has joined, its absence is an incident, even after a restart.
	edge.start().receives("news", "held")
	edge.kill()
	hub.stop()
	hub.start().await("the link is reported", func(s scriptStatus) bool { return s.linkDown("edge") })
}
