package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// TestTheRunbookForADeadHub follows docs/how-to/recover-a-hub.md. Each time, one message is published while the hub is dead.
func TestTheRunbookForADeadHub(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", "[site.spare]", "[[queue]]\nname = 'out'\nat = 'edge'",
		"[[shovel]]\nname = 'work'\nfrom = { site = 'edge', queue = 'out' }\nto = { site = 'hub', queue = 'inbox' }")
	hub, edge, spare, machines := network.site("hub"), network.site("edge").start(), network.site("spare").start(), t.TempDir()
	copyTo := func(name string) string {
		if err := os.CopyFS(filepath.Join(machines, name), os.DirFS(hub.dir)); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(machines, name)
	}
	publish := func(body string) { edge.ferry("pub", "--queue", "out", body).exits(0) }
	apply := func(at *testSite) {
		at.ferry("apply", network.file, "--operator", network.operatorFolder, "--strand").exits(0)
	}
	asInitMadeIt, backup := copyTo("bare"), filepath.Join(machines, "hub.tar")
	hub.start()
	publish("before the backup")
	edge.awaitEmptyBacklogs()
	hub.ferry("backup", backup).exits(0)

	hub.kill()
	publish("with its disk")
	hub.dir = copyTo("disk")
	hub.start().receives("inbox", "before the backup", "with its disk")
	edge.awaitEmptyBacklogs()

	hub.kill()
	publish("with a backup")
	hub.dir = filepath.Join(machines, "restored")
	ferry(t, "restore", backup, hub.dir).exits(0)
	hub.start().receives("inbox", "before the backup", "with a backup")
	edge.awaitEmptyBacklogs()

	hub.kill()
	publish("with nothing, elsewhere")
	moved := freeAddress(t)
	network.write(loopbackAddress.ReplaceAllString(network.source, moved))
	hub.dir = asInitMadeIt
	hub.start("--advertise", moved)
	apply(edge)
	apply(spare)
	hub.receives("inbox", "with nothing, elsewhere")
	hub.ferry("status").exits(0).prints("messages-lost")
	edge.awaitEmptyBacklogs()

	hub.kill()
	publish("to the successor")
	network.write(strings.NewReplacer("[site.spare]", "", "hub", "spare", moved, freeAddress(t)).Replace(network.source))
	apply(spare)
	spare.stop()
	spare.start()
	apply(edge)
	spare.receives("inbox", "to the successor")
	edge.ferry("trace", "--queue", "out", "--to", "spare", "--wait", "50s").exits(0)
}

func (s *testSite) awaitEmptyBacklogs() {
	s.t.Helper()
	s.running.await(fmt.Sprint("nothing waits at ", s.dir), func() bool {
		var status node.Status
		return s.get("/api/v1/status?scope=local", &status) &&
			!slices.ContainsFunc(status.Queues, func(q node.QueueStatus) bool { return q.Ready > 0 }) &&
			!slices.ContainsFunc(status.Backlogs, func(b federation.Backlog) bool { return b.Messages > 0 })
	})
}
