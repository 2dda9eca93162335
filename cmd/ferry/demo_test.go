package main

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestDemoShowsAFailover(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	demo := ferry(t, "demo", "--failover").with("TMPDIR="+scratch).exits(0).prints("dies.", "0 missing, 0 duplicated, 0 out of order")
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 || demo.stderr.String() != "" {
		t.Errorf("left behind %v (%v): %s", left, err, demo)
	}
}

func TestDemoKeepsItsSitesUntilStoppedThenCleansUp(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	demo := ferry(t, "demo", "--keep").with("TMPDIR=" + scratch).start()
	demo.awaitOutput(&demo.stdout, "Ctrl-C stops them")
	demo.prints("0 missing, 0 duplicated, 0 out of order", "Every message arrived once", "Open http://127.0.0.1:")
	if !regexp.MustCompile(`CUT .*#`).MatchString(demo.stdout.String()) {
		t.Errorf("no backlog was shown during the cut: %s", demo)
	}

	// The commands that it suggests work as printed.
	suggested := regexp.MustCompile(`(?m)^  ferry (.*)$`).FindAllStringSubmatch(demo.stdout.String(), -1)
	if len(suggested) != 3 {
		t.Fatalf("want three suggestions: %s", demo)
	}
	ferry(t, strings.Fields(suggested[0][1])...).exits(0).prints("shop")
	ferry(t, strings.Fields(suggested[1][1])...).exits(0)
	ferry(t, strings.Fields(suggested[2][1]+" --count 1")...).exits(0).printsOnly("hello\n")

	demo.signal(syscall.SIGINT).exits(0)
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 || demo.stderr.String() != "" {
		t.Errorf("left behind %v (%v): %s", left, err, demo)
	}
}
