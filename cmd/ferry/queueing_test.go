package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestDurabilityComesFromTheFlagTheVariableOrTheFile(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge")
	writeFile(t, filepath.Join(site.dir, "node.toml"), "durability = 'transient'\n")
	run := func(variable string, flags ...string) *process {
		return ferry(t, append([]string{"run", site.dir, "--amqp", site.amqp, "--http", site.http}, flags...)...).with("FERRY_DURABILITY=" + variable)
	}
	for _, c := range []struct {
		body string
		run  *process
	}{
		{"lost by the file", run("")},
		{"kept by the variable", run("relaxed")},
		{"lost by the flag", run("sync", "--durability", "transient")},
		{"kept by the flag", run("transient", "--durability", "sync")},
	} {
		site.startAs(c.run).ferry("pub", "--queue", "jobs", c.body).exits(0)
		site.stop()
	}
	site.start().receives("jobs", "kept by the variable", "kept by the flag")
	run("fast").exits(2).logs("FERRY_DURABILITY", "relaxed")
	run("", "--durability", "").exits(2).logs("--durability", "relaxed")
}

func TestStatusCountsDelayedAndDiscardedMessages(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge").start()
	site.ferry("pub", "--queue", "jobs", "--header", "x-ferry-delay=3600000", "later", "later").exits(0)
	site.ferry("pub", "--queue", "jobs", "bad").exits(0)
	channel := site.connect().Channel
	message, found, err := channel.Get("jobs", false)
	if err != nil || !found || message.Reject(false) != nil {
		t.Fatal(found, err)
	}
	if _, found, err := channel.Get("jobs", true); found || err != nil {
		t.Fatal(found, err)
	}
	words := strings.Join(strings.Fields(site.ferry("status").exits(0).stdout.String()), " ")
	for _, want := range []string{"WAITING DELAYED SIZE CONSUMERS DROPPED DISCARDED", "jobs 0 0 0 2 0 B 0 0 1"} {
		if !strings.Contains(words, want) {
			t.Errorf("missing %q in %s", want, words)
		}
	}
}
