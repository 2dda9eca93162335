package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func (n *testNetwork) apply(at *testSite, flags ...string) *process {
	return at.ferry(append([]string{"apply", n.file, "--operator", n.operatorFolder}, flags...)...)
}

func (n *testNetwork) rollback(at *testSite, flags ...string) *process {
	return at.ferry(append([]string{"rollback", "--operator", n.operatorFolder}, flags...)...)
}

const (
	untilEverywhere = "--wait=80s"
	auditQueue      = "[[queue]]\nname = 'audit'\nat = 'hub'\nbind = [{ exchange = 'events', key = 'audit.#' }]\n"
)

func TestApplyAndRollBackWhileRunning(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	network.rollback(edge).exits(1).logs("no earlier version")

	network.write(network.source + auditQueue)
	edge.ferry("plan", network.file).exits(0).prints("Version 2", "audit")
	stranger := newNetwork(t, "two-sites.toml")
	network.apply(edge, "--operator", stranger.operatorFolder).exits(1).printsOnly("")
	network.apply(edge, untilEverywhere).exits(0).prints("Applied version 2", "hub   2", "edge  2")
	edge.ferry("pub", "--exchange", "events", "--key", "audit.login", "one").exits(0)
	hub.receives("audit", "one")

	var report changeReport
	network.rollback(hub, untilEverywhere, "--json").exits(0).decode(&report)
	if !report.Applied || report.Version != 3 || len(report.Sites) != 2 || report.Changes[0].Action != "remove" {
		t.Errorf("rollback: %+v", report)
	}
	edge.ferry("pub", "--exchange", "events", "--key", "audit.login", "two").exits(0)
	hub.receives("inbox", "one", "two")

	// A site that is away makes --wait fail, and catches up by itself.
	edge.stop()
	network.apply(hub, "--wait", "200ms", "--json").exits(1).logs("has not reached 1 site").decode(&report)
	if !report.Applied || !slices.Equal(report.Lacking, []string{"edge"}) {
		t.Errorf("with the edge away: %+v", report)
	}
	edge.start().await("the edge has version 4", func(status scriptStatus) bool { return status.Topology.Version == 4 })
}

func TestAddingASiteRestartsNothing(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	network.write(strings.Replace(network.source, `from = "edge"`, `from = ["edge", "annex"]`, 1) + "[site.annex]\n")
	network.apply(hub, untilEverywhere).exits(0).logs("annex", "ferry invite", "ferry init")

	network.init()
	annex := network.site("annex").start()
	annex.ferry("pub", "--exchange", "events", "before it is admitted").exits(0)
	network.apply(edge, untilEverywhere).exits(0).prints("annex  3")
	annex.ferry("pub", "--exchange", "events", "after").exits(0)
	hub.receives("inbox", "before it is admitted", "after")
}

func TestStrandingMessagesNeedsAFlag(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "ring.toml")
	a := network.site("a").start()
	a.ferry("pub", "--exchange", "news", "--count", "3", "held").exits(0)

	onlyA, _, _ := strings.Cut(network.source, "[site.b]")
	network.write(onlyA + "[[exchange]]\nname = 'news'\ntype = 'fanout'\n[[queue]]\nname = 'all'\n")
	a.ferry("plan", network.file).exits(0).prints("3 messages", "unknown", "--strand")
	network.apply(a).exits(1).prints("3 messages").logs("nothing was applied", "--strand")
	a.await("nothing has changed", func(status scriptStatus) bool { return status.Topology.Version == 1 && status.backlog("b") == 3 })
	network.apply(a, "--strand", untilEverywhere).exits(0).prints("Applied version 2")
	a.ferry("audit", "--site", "b").exits(0).prints("Messages are accounted for between the sites that remain.", "retired sites cannot be checked")
}

func TestAnApplyThatCannotTakeEffectFails(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	const queue = "\n[[queue]]\nname = 'log'\nbind = { exchange = 'amq.fanout' }\n"
	original := network.source
	network.write(original + queue)
	network.apply(hub, untilEverywhere).exits(0)
	edge.ferry("pub", "--exchange", "amq.fanout", "held").exits(0)

	network.write(original + queue + "type = 'stream'\n")
	network.apply(edge).exits(1).prints("cannot change its type").logs("nothing was applied")
	network.apply(hub, "--strand").exits(1).logs("not in full effect", `at edge, queue "log"`)
	network.rollback(hub, untilEverywhere).exits(0)
}

func TestBacklogOfARuleRemovedWithoutGraceIsParked(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub := network.site("hub").start()
	withoutRule, _, _ := strings.Cut(network.source, "[[federation]]")
	network.write(withoutRule)
	network.apply(hub, "--no-grace").exits(0)
	hub.stop()
	network.site("edge").start().ferry("pub", "--exchange", "events", "under the old rule").exits(0)
	hub.start()
	var list parkedList
	eventually(t, "it is parked", func() bool { return hub.get("/api/v1/parked", &list) && list.Total == 1 })
	hub.ferry("parked", "replay").exits(0)
	hub.receives("inbox", "under the old rule")
}

func TestParkedMessagesAreListedReplayedAndDiscarded(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", localQueues,
		"[[shovel]]\nname = 'jobs-in'\nfrom = { site = 'edge', queue = 'jobs' }\nto = { site = 'hub', queue = 'jobs' }\n")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	hub.ferry("parked").exits(0).printsOnly("0 messages parked.\n")
	channel := hub.connect().Channel
	if _, err := channel.QueueDelete("jobs", false, false, false); err != nil {
		t.Fatal(err)
	}
	edge.ferry("pub", "--queue", "jobs", "one", "two", "three").exits(0)
	var list parkedList
	eventually(t, "three are parked", func() bool { return hub.get("/api/v1/parked", &list) && list.Total == 3 })

	hub.ferry("parked", "--limit", "2").exits(0).prints("3 messages parked; these are the first 2", "jobs-in", "queue jobs")
	hub.ferry("status").exits(0).prints("Parked: 3 messages")
	hub.ferry("parked", "list", "--queue", "other", "--json").exits(0).prints(`"total": 0`, `"messages": []`)
	hub.ferry("parked", "list", "--json").exits(0).decode(&list)
	second := fmt.Sprint(list.Messages[1].ID)
	hub.ferry("parked", "discard", second).exits(0).prints("Discarded 1 message")
	hub.ferry("parked", "discard", second).exits(1).logs("no parked message")
	hub.ferry("parked", "replay").exits(1).logs("2 messages still cannot be placed")

	if _, err := channel.QueueDeclare("jobs", true, false, false, false, nil); err != nil {
		t.Fatal(err)
	}
	hub.ferry("parked", "replay", "--lane", "jobs-in").exits(0).prints("Replayed 2 messages")
	hub.receives("jobs", "one", "three")
}

func TestStatusPutsProblemsFirstAndKeepsTextAsText(t *testing.T) {
	const hostile = "x\x1b[2J\nNo problems."
	lanes := []federation.Backlog{{To: hostile, Lanes: []federation.LaneBacklog{{Origin: hostile, Lane: hostile, Messages: 1, OldestSeconds: 90000}}}}
	var out strings.Builder
	statusView{}.print(&out, 80, node.Status{
		Site: hostile, Network: hostile, Queues: []node.QueueStatus{{Name: hostile, Vhost: hostile}},
		Status: federation.Status{
			Topology: federation.TopologyStatus{Version: 2, Hash: "a"},
			Problems: []federation.Problem{{Code: hostile, Severity: "critical", Site: hostile, Message: hostile}},
			Sites:    []federation.SiteStatus{{Name: "rival", Address: hostile, TopologyVersion: 2, TopologyHash: "b"}},
			Links:    []federation.LinkStatus{{Peer: hostile}}, Arrivals: []federation.Arrivals{{From: hostile}}, Backlogs: lanes, Relayed: lanes,
		},
	})
	text := out.String()
	if strings.Contains(text, "\x1b") || strings.Contains(text, "\nNo problems") || !strings.HasPrefix(strings.Split(text, "\n\n")[1], "CRITICAL") ||
		!strings.Contains(text, "2 (a different one)") || !strings.Contains(text, "1d1h") {
		t.Errorf("got:\n%s", text)
	}
}
