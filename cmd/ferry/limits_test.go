package main

import (
	"strings"
	"testing"
)

func TestLimitsAndTheLogLevelChangeWithoutARestart(t *testing.T) {
	t.Parallel()
	hub := newNetwork(t, "two-sites.toml").site("hub").start()
	hub.ferry("limits", "message_size", "1KiB").exits(0).prints("1.0 KiB", "operator")
	hub.ferry("pub", "--queue", "inbox", strings.Repeat("x", 2000)).exits(1)
	hub.running.awaitOutput(&hub.running.stderr, "a limit was changed")

	hub.ferry("log-level", "error").exits(0).printsOnly("error\n")
	hub.ferry("limits", "message_size", "default").exits(0).prints("default")
	hub.ferry("pub", "--queue", "inbox", strings.Repeat("x", 2000)).exits(0)
	hub.ferry("log-level", "--json").exits(0).prints(`"level": "error"`)

	hub.ferry("limits", "deliver_rate", "6/min").exits(0).prints("0.1/s")
	hub.ferry("limits", "disk", "1KiB").exits(0)
	hub.ferry("status").exits(0).prints("disk limit of 1024 bytes")
	hub.ferry("limits", "disk", "default").exits(0).prints("back to its default")
	hub.ferry("limits", "conections", "5").exits(1).logs("connections")
	hub.ferry("limits", "disk").exits(2).logs("VALUE is missing")
	hub.ferry("log-level", "loud").exits(2).logs("debug, info, warn, error")
	if hub.stop(); strings.Count(hub.running.stderr.String(), "a limit was changed") != 1 {
		t.Errorf("it went on logging below the level: %s", hub.running)
	}
}
