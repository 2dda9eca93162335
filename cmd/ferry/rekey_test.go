package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReplacingAndRevokingKeys(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, edge := network.site("hub").start(), network.site("edge").start()
	keys := func(args ...string) *process { return hub.ferry(append(args, "--operator", network.operatorFolder)...) }
	install := func(fresh string) {
		edge.stop()
		for _, name := range []string{"site.key", "site.crt", "topology.signed"} {
			if err := os.Rename(filepath.Join(fresh, name), filepath.Join(filepath.Dir(network.operatorFolder), "edge", name)); err != nil {
				t.Fatal(err)
			}
		}
		edge.start()
	}
	stolen, fresh := t.TempDir(), t.TempDir()
	if err := os.CopyFS(stolen, os.DirFS(network.operatorFolder)); err != nil {
		t.Fatal(err)
	}
	keys("rekey", "operator", untilEverywhere).exits(0).prints("the operator's key is replaced", "Applied version 2").logs("Back it up")
	network.apply(edge, "--operator", stolen).exits(1).logs("has been replaced", "chmod 600")

	keys("rekey", "edge").exits(2).logs("--out", "--finish")
	keys("rekey", "edge", "--finish").exits(1).logs("only one key")
	keys("revoke", "typo").exits(1).logs("typo")
	keys("rekey", "edge", "--out", fresh, untilEverywhere).exits(0).prints("edge has a new key")
	edge.ferry("pub", "--exchange", "events", "old key").exits(0)
	install(fresh)
	keys("rekey", "edge", "--finish", untilEverywhere).exits(0).prints("the old keys of edge are revoked")
	hub.receives("inbox", "old key")

	keys("revoke", "edge", untilEverywhere).exits(0).prints("Version 5: every key of edge is revoked.", "Applied version 5")
	network.rollback(hub).exits(0)
	edge.await("the link closes", func(status scriptStatus) bool { return !status.alive("hub") })
	edge.ferry("pub", "--exchange", "events", "while revoked").exits(0)
	keys("rekey", "edge", "--out", fresh).exits(0)
	install(fresh)
	hub.receives("inbox", "while revoked")
}

func TestMessagesThatAreAlreadyStrandedHoldUpNoChangeOfKeys(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", "[site.annex]\n")
	const down = "[[link]]\nbetween = ['hub', 'edge']\n[[federation]]\nexchange = 'amq.fanout'\nfrom = 'hub'\nto = 'edge'\n"
	cutOff, _, _ := strings.Cut(network.source, "[[exchange]]")
	cutOff += "[site.annex]\n[[link]]\nbetween = ['hub', 'annex']\n"
	hub := network.site("hub").start()
	network.write(cutOff + down)
	network.apply(hub, "--strand").exits(0)
	hub.ferry("pub", "--exchange", "amq.fanout", "waits for the edge").exits(0)
	network.write(cutOff)
	network.apply(hub, "--strand").exits(0).prints("no link would lead to edge")
	hub.ferry("revoke", "edge", "--operator", network.operatorFolder).exits(0).prints("Applied version 4")
}
