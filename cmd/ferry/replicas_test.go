package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// awaitRoles waits until this replica shows one leader and so many followers.
func (s *testSite) awaitRoles(followers int) {
	s.t.Helper()
	s.running.await(fmt.Sprint("the leader has ", followers, " followers"), func() bool {
		var status struct{ Replicas []struct{ Name, Role string } }
		s.get("/api/v1/status?scope=local", &status)
		roles := fmt.Sprint(status.Replicas)
		return strings.Count(roles, "leader") == 1 && strings.Count(roles, "follower") == followers
	})
}

func TestAnOperatorReplicatesRecoversAndRestoresASite(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", "[[queue]]\nname = 'orders'\nat = 'hub'")
	a, edge := network.site("hub").start(), network.site("edge").start()
	a.ferry("pub", "--queue", "orders", "single").exits(0)

	address := loopbackAddress.FindString(network.source)
	network.write(strings.Replace(network.source, fmt.Sprintf("address = %q", address),
		fmt.Sprintf("replicas = { a = %q, b = %q, c = %q }", address, freeAddress(t), freeAddress(t)), 1))
	network.init().prints("hub.b", "hub.c")
	b, c := network.site("hub.b").start(), network.site("hub.c").start()
	if b.get("/readyz", nil) {
		t.Error("a replica that no topology lists is ready")
	}
	a.ferry("plan", network.file).exits(0).prints("replicas")
	a.ferry("apply", network.file, "--operator", network.operatorFolder, "--wait", "1m").exits(0)
	c.awaitRoles(2)
	network.write(regexp.MustCompile(`([ab]) = "127`).ReplaceAllString(network.source, `new-$1 = "127`))
	c.ferry("plan", network.file).exits(1).logs("replace them one at a time")
	c.ferry("status").exits(0).prints("REPLICA", "leader", "follower")
	c.ferry("doctor", c.dir, "--json").exits(0).verdicts("settings=ok replicas=ok").prints("3 of 3 answer", "leader")
	edge.ferry("doctor", edge.dir, "--json").exits(0).verdicts("udp=ok tcp=ok")
	backup := filepath.Join(t.TempDir(), "hub.tar")
	c.ferry("backup", backup).exits(0)

	a.kill()
	c.awaitRoles(1)
	c.ferry("pub", "--queue", "orders", "failed over").exits(0)
	c.stop()
	ferry(t, "doctor", c.dir, "--json").exits(0).verdicts("settings=ok port=ok store=ok replicas=warning")
	ferry(t, "recover", c.dir).exits(1).logs("replica b is running and has data")
	b.ferry("status").exits(0)
	b.running.await("it has no quorum", func() bool { return !b.get("/readyz", nil) })
	b.ferry("status").exits(0).prints("no-quorum", "without a leader")
	ferry(t, "recover", b.dir).exits(1).logs("another process")
	b.kill()
	if err := os.RemoveAll(filepath.Join(b.dir, "data")); err != nil {
		t.Fatal(err)
	}
	ferry(t, "recover", b.dir).exits(1).logs("holds no data")
	ferry(t, "recover", edge.dir).exits(1).logs("no replica")
	ferry(t, "recover", c.dir).exits(0).prints("Lost:")
	c.start().receives("orders", "single", "failed over")
	c.stop()

	ferry(t, "restore", backup, b.dir, "--force").exits(0).prints("replica b", "ferry recover")
	ferry(t, "recover", b.dir).exits(0)
	b.start().receives("orders", "single")
}
