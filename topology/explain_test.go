package topology

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestExplain(t *testing.T) {
	chain := mustParse(t, trio+`
exchange = [{ name = "x", type = "topic" }, { name = "y", type = "fanout", at = ["b", "c"], bind = { exchange = "x", key = "deep" } }]
queue = [{ name = "q", bind = { exchange = "x", key = "to.#" } }, { name = "inner", at = "c", bind = { exchange = "y" } }]
federation = [
  { name = "ab", exchange = "x", from = "a", to = "b" },
  { name = "bc", exchange = "x", from = "b", to = "c", keys = "to.*", demand = true },
  { name = "ca", exchange = "x", from = "c", to = "a", max_hops = 1 },
  { name = "yy", exchange = "y", across = ["b", "c"] },
]
shovel = [
  { from = { site = "c", exchange = "x", key = "old" }, to = { site = "a", exchange = "x", key = "to.{site}.old" } },
  { from = { site = "a", exchange = "x", key = "loop" }, to = { site = "a", exchange = "x" } },
]`)
	shops := retail(t)
	quiet, _ := Parse("quiet.toml", []byte(`network = "n"
site.a.address = "127.0.0.1:7001"
site.b.address = "127.0.0.1:7002"
federation = [{ exchange = "amq.topic", across = "*", demand = true }]`))
	for _, c := range []struct {
		topology        *Topology
		question        Question
		queues, mention string
	}{
		{shops, Question{"shop-09", "", "sales", "sale.x", fieldMap{"amount": int64(2000), "currency": "EUR"}},
			"large-sales[shop-09 newyork london] ledger[shop-09 newyork london] ledger[shop-09 newyork]", `federation "sales-in" (line 81)`},
		{shops, Question{"shop-01", "", "sales", "sale.x", nil}, "ledger[shop-01 london] ledger[shop-01 london newyork]", `wants "amount > 1000`},
		{shops, Question{"shop-01", "", "sales", "refund", nil}, "", `the key matches none of "sale.#"`},
		{shops, Question{"shop-01", "", "prices", "x", nil}, "", `no federation carries exchange "prices" away from shop-01`},
		{shops, Question{"shop-09", "", "alarms", "", nil}, "on-call[shop-09 newyork]", "idle consumers at london"},
		{shops, Question{"shop-09", "", "", "returns", nil}, "returns[shop-09 newyork] returns[shop-09]", "the nearest that is up"},
		{shops, Question{"aurora", "", "", "returns", nil}, "", "does not exist at aurora"},
		{chain, Question{"a", "", "x", "to.all", nil}, "q[a] q[a b] q[a c]", "sent on demand"},
		{chain, Question{"a", "", "x", "to.all", fieldMap{"x-ferry-retain": true}}, "q[a] q[a b] q[a c]", "sent whatever the demand"},
		{quiet, Question{"a", "", "amq.topic", "k", nil}, "", "at b, demand holds it back until a client binds for it, but never holds back a retained value"},
		{quiet, Question{"a", "", "amq.topic", "k", fieldMap{"x-ferry-retain": "true"}}, "", "at a, b, it is kept as the retained value"},
		{chain, Question{"b", "", "x", "to.all", nil}, "q[b] q[b c]", "max_hops is 1"},
		{chain, Question{"a", "", "x", "deep", nil}, "inner[a b c]", `federation "yy"`},
		{chain, Question{"c", "", "x", "old", nil}, "q[c a] q[c a b]", `key   "to.c.old"`},
		{chain, Question{"a", "", "x", "loop", nil}, "", "reaches no queue"},
	} {
		explanation, err := c.topology.Explain(c.question)
		var queues []string
		for _, d := range explanation.Deliveries {
			queues = append(queues, fmt.Sprint(d.Queue, d.Path))
		}
		encoded, _ := json.Marshal(explanation)
		if err != nil || strings.Join(queues, " ") != c.queues || !strings.Contains(explanation.String(), c.mention) || strings.Contains(string(encoded), "null") {
			t.Errorf("%+v: got %v, %v\n%s%s", c.question, queues, err, explanation, encoded)
		}
	}
}

func TestExplainSuggestsNames(t *testing.T) {
	for question, want := range map[Question]string{{From: "londn"}: `mean "london"`, {From: "london", Exchange: "sale"}: `mean "sales"`} {
		if _, err := retail(t).Explain(question); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
