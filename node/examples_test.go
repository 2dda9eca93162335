package node_test

import (
	"os"
	"path/filepath"
	"testing"
)

func startExample(t *testing.T, name string) (*network, []*site) {
	t.Parallel()
	source, err := os.ReadFile(filepath.Join("..", "configs", name+".toml"))
	check(t, err)
	return start(t, string(source))
}

func TestExampleHubAndSpoke(t *testing.T) {
	n, s := startExample(t, "hub-and-spoke")
	hub := s[0].connect()
	for _, spoke := range s[1:] {
		spoke.connect().publish("readings", "temperature", spoke.name)
		hub.publish("orders", "order."+spoke.name, spoke.name)
	}
	n.settle()
	hub.expectSet("all-readings", "spoke-1", "spoke-2", "spoke-3")
	for _, spoke := range s[1:] {
		spoke.connect().expect("my-orders", spoke.name)
		equal(t, "orders sent to "+spoke.name, s[0].sent(spoke.name).Accepted, 1)
	}
}

func TestExampleMesh(t *testing.T) {
	n, s := startExample(t, "mesh")
	n.cut(n.sites["north"], n.sites["south"])
	for _, each := range s {
		each.connect().publish("events", "k", each.name)
	}
	n.settle()
	for _, each := range s {
		each.connect().expectSet("inbox", "north", "east", "south", "west")
	}
}

func TestExampleTree(t *testing.T) {
	n, _ := startExample(t, "tree")
	hq := n.sites["hq"]
	for _, branch := range []string{"east-1", "east-2", "west-1", "west-2"} {
		hq.awaitRoute(branch, branch[:4])
	}
	hq.connect().publish("notices", "", "notice")
	for _, branch := range []string{"east-1", "east-2", "west-1", "west-2"} {
		c := n.sites[branch].connect()
		c.expect("noticeboard", "notice")
		c.publish("reports", "daily", branch)
		equal(t, "path", hq.connect().take("archive").Headers["x-ferry-path"], []string{branch, branch[:4], "hq"})
	}
	for _, link := range hq.Status().Links {
		equal(t, "messages sent to "+link.Peer, link.SentMessages, 1)
	}
}

func TestExampleWorkQueue(t *testing.T) {
	n, s := startExample(t, "work-queue")
	for _, each := range s {
		each.connect().publish("work", "", each.name)
	}
	deliveries, done := n.sites["tokyo"].connect().consume("jobs", 1), map[string]int{}
	for i := range s {
		job := next(t, deliveries)
		equal(t, "the local job comes first", string(job.Body) == "tokyo", i == 0)
		done[string(job.Body)]++
		check(t, job.Ack(false))
	}
	equal(t, "jobs", done, "map[denver:1 paris:1 tokyo:1]")
}
