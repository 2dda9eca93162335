package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestAPipelineChangesTheTopologySafely(t *testing.T) {
	t.Parallel()
	user := func(password string) string {
		hash := strings.TrimSpace(ferry(t, "passwd").reading(password + "\n").exits(0).stdout.String())
		return "\n[[user]]\nname = 'ann'\nrole = 'admin'\npassword_hash = '" + hash + "'\n"
	}
	network := newNetwork(t, "two-sites.toml")
	base, key := network.source, "--operator="+network.operatorFolder
	hub := network.site("hub").start()
	laptop := filepath.Join(t.TempDir(), "operator")
	if err := os.CopyFS(laptop, os.DirFS(network.operatorFolder)); err != nil {
		t.Fatal(err)
	}
	hub.ferry("plan", network.file, "--exit-code").exits(0)

	first := user("first")
	network.write(base + first)
	hub.ferry("plan", network.file, "--exit-code").exits(1).prints("add user ann", "NOT ASKED", "edge", "not installed")
	network.apply(hub, "--wait-for", "nowhere").exits(1).printsOnly("")
	network.apply(hub, "--expect-version", "2").exits(1).logs("runs version 1")
	network.apply(hub, "--expect-version", "1", "--message", "add ann", "--wait-for", "hub").exits(0).prints("Applied version 2")

	// A change of keys from the other folder must not make it seem to have seen version 2.
	hub.ferry("revoke", "edge", "--operator", laptop).exits(0)
	network.write(base + auditQueue)
	hub.ferry("plan", network.file, "--operator", laptop).exits(0).logs("--expect-version 3")
	network.apply(hub, "--operator", laptop).exits(1).logs("never seen", "--expect-version 3")
	network.write(base + auditQueue + first)
	network.apply(hub, "--operator", laptop).exits(0).prints("Applied version 4")
	network.write(base + user("second"))
	network.apply(hub).exits(1).logs("never seen")
	network.apply(hub, "--expect-version", "4").exits(0)

	hub.stop()
	hub.start()
	network.rollback(hub, "--to", "9").exits(1).logs("no version 9")
	network.rollback(hub, "--to", "2").exits(0).prints("Applied version 6")
	hub.ferry("history").with("FERRY_USER=ann", "FERRY_PASSWORD=first").exits(0).prints("rollback to version 2", "add ann", "every key of edge is revoked")
	var list versionList
	hub.ferry("history", key, "--json").exits(0).decode(&list)
	if len(list.Versions) != 6 || list.Versions[5].Time.IsZero() || list.Versions[4].Message != "add ann" || len(list.Versions[0].Hash) != 64 {
		t.Errorf("got %+v", list)
	}
}

func TestStrictCheckFailsOnAWarning(t *testing.T) {
	t.Parallel()
	file := writeFile(t, filepath.Join(t.TempDir(), "n.toml"), "network = 'n'\nsite.hq = { address = 'hq.example:7400', manages = 'shop' }\nsite.shop = {}\n"+
		"exchange = [{ name = 'x', type = 'fanout' }]\nfederation = [{ exchange = 'x', from = 'shop', to = 'hq' }]\n")
	ferry(t, "check", file).exits(0).prints("warning:", "hq manages shop")
	ferry(t, "check", file, "--strict", "--json").exits(1).prints(`"ok": false`)
}

func TestCommandsActAtAManagedSite(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	network.write(strings.Replace(network.source, "[site.hub]", "[site.hub]\nmanages = 'edge'", 1))
	network.apply(hub, untilEverywhere).exits(0).prints("manages edge")
	eventually(t, "each can call the other", func() bool {
		var plan node.Plan
		edge.ferry("plan", network.file, "--json").exits(0).decode(&plan)
		return len(plan.NotAsked) == 0 && hub.get("/sites/edge/api/v1/log-level", new(any))
	})
	hub.ferry("log-level", "error", "--site", "edge").exits(0)
	edge.ferry("log-level").exits(0).printsOnly("error\n")
	hub.ferry("limits", "connections", "77", "--site", "edge").exits(0).prints("77")
	edge.running.awaitOutput(&edge.running.stderr, "PUT /api/v1/limits")
	hub.ferry("link", "cap", "hub", "1Mbit", "--site", "edge").exits(0).prints("link to hub is capped")
	hub.ferry("trace", "--from", "edge", "--exchange", "events", "--wait", "25s").exits(0).prints("inbox")
	var status node.Status
	eventually(t, "the status is the edge's own", func() bool {
		hub.ferry("status", "--site", "edge", "--json").exits(0).decode(&status)
		return status.Site == "edge"
	})
	edge.ferry("status", "--site", "hub").exits(0) // any site may read another's report
	hub.ferry("parked", "discard", "--all", "--site", "").exits(2)
	edge.ferry("parked", "--site", "hub").exits(1).logs("edge does not manage hub")
}
