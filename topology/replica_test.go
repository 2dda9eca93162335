package topology

import (
	"fmt"
	"strings"
	"testing"
)

const replicated = `network = "test"
[site.hq]
replicas = { c = "c.{site}.example:1", a = "a.{site}.example:1", b = "b.{site}.example:1" }
[site.shop]
[[queue]]
name = "orders"
at = "hq"
type = "quorum"
`

func TestReplicatedSiteListensAtEachReplica(t *testing.T) {
	network := mustParse(t, replicated)
	hq, _ := network.Site("hq")
	equal(t, hq.Addresses(), []string{"a.hq.example:1", "b.hq.example:1", "c.hq.example:1"})
	equal(t, hq.Relay, true)
	_, linked := network.Link("shop", "hq")
	equal(t, linked, true)
	explanation, err := network.Explain(Question{From: "hq", Key: "orders"})
	if err != nil || !strings.Contains(explanation.String(), "3 replicas, and accepted once 2") {
		t.Errorf("%v, %v", explanation, err)
	}
	single := mustParse(t, strings.Replace(replicated, "replicas =", "address = 'a.hq.example:1' #", 1))
	if changes := fmt.Sprint(Diff(single, network)); !strings.Contains(changes, "b=b.hq.example:1") {
		t.Errorf("the plan does not show the replicas: %s", changes)
	}
}

func TestMistakesInReplicas(t *testing.T) {
	const text = `network = "test"
[site.two]
replicas = { a = "h:1", b = "h:2" } #! three or five replicas, not 2
[site.both]
address = "h:3" #! has no "address" of its own
replicas = { a = "h:4", b = "h:5", c = "h:6" }
[site.list]
replicas = ["h:7", "h:8", "h:9"] #! a name and an address
[site.name]
replicas = { "a/b" = "h:10", b = "h:11", c = "h:12" } #! cannot be a replica's name
[site.port]
replicas = { a = "h", b = "h:13", c = "h:14" } #! has no port
[site.same]
replicas = { a = "h:15", b = "h:15", c = "h:16" } #! both have the address
[site."hq.a"]
[site.hq]
replicas = { a = "h:17", b = "h:18", c = "h:19" } #! already declared
`
	_, problems := Parse("test.toml", []byte(text))
	checkProblems(t, text, problems)
}
