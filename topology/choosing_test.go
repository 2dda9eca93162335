package topology

import (
	"fmt"
	"strings"
	"testing"
)

const choosing = `network = "t"
site = { a = { address = "a:7400" }, b = {} }
exchange = [{ name = "shards", type = "x-consistent-hash" }, { name = "any", type = "x-local-random" }MORE]
queue = [
  { name = "one", bind = [{ exchange = "shards" }, { exchange = "any" }] },
  { name = "three", bind = [{ exchange = "shards", key = "3" }, { exchange = "any" }] },
]
`

func TestExplainFollowsAnExchangeThatChooses(t *testing.T) {
	parsed, shares := mustParse(t, strings.Replace(choosing, "MORE", "", 1)), map[string]int{}
	for i := range 1000 {
		found, err := parsed.Explain(Question{From: "a", Exchange: "shards", Key: fmt.Sprint("key-", i)})
		if err != nil || len(found.Deliveries) != 1 {
			t.Fatalf("got %v, %v", found, err)
		}
		shares[found.Deliveries[0].Queue]++
	}
	if shares["one"] < 200 || shares["one"] > 300 {
		t.Errorf("weights of 1 and 3 gave %v", shares)
	}
	found, _ := parsed.Explain(Question{From: "a", Exchange: "any"})
	equal(t, strings.Count(found.String(), "picks one of 2 queues at random"), 2)
}

func TestRulesThatMakeNoSenseForAnExchangeThatChooses(t *testing.T) {
	for _, c := range []struct{ exchange, rule, want string }{
		{"", `federation = [{ exchange = "shards", across = "*" }]`, "cannot be federated"},
		{"", `shovel = [{ from = { site = "a", exchange = "any" }, to = { site = "b", queue = "one" } }]`, "cannot be a shovel's source"},
		{`type = "fanout", bind = [{ exchange = "any" }]`, "", "feeds only queues"},
		{`type = "fanout", bind = [{ exchange = "shards", key = "eu" }]`, "", "the key is a weight"},
		{`type = "fanout", hash_header = "h"`, "", "only to a consistent-hash exchange"},
		{`type = "x-consistent-hash", hash_header = "h", hash_property = "message_id"`, "", "cannot stand beside"},
	} {
		if c.exchange != "" {
			c.exchange = `, { name = "x", ` + c.exchange + " }"
		}
		if parsed, problems := Parse("t.toml", []byte(strings.Replace(choosing, "MORE", c.exchange, 1)+c.rule)); parsed != nil || !strings.Contains(fmt.Sprint(problems), c.want) {
			t.Errorf("got %v, want %q", problems, c.want)
		}
	}
}
