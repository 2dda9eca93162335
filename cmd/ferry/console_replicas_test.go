//go:build browser

package main

import (
	"fmt"
	"testing"
)

func TestConsoleShowsReplicasThroughAFollower(t *testing.T) {
	t.Parallel()
	start := plant(t, fmt.Sprintf("network = 'n'\nsite.hq.replicas = { a = %q, b = %q, c = %q }", freeAddress(t), freeAddress(t), freeAddress(t)))
	a, b, c := start("hq.a"), start("hq.b"), start("hq.c")
	if _, leads := b.Leading(); leads {
		a, b = b, a
	}
	page := openConsole(t, b.Status().Listeners.HTTP)
	page.shows("[aria-label='Replicas of hq'] .badge", "leader")
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	page.shows("[aria-label='Replicas of hq'] .badge.bad", "unreachable")
	page.shows("[data-code=replica-unreachable]", "replica c of hq")
	page.shoot("replicas")
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	page.shows("[data-code=no-quorum]", "confirms nothing")
	page.shoot("no-quorum")
}
