package topology

import (
	"testing"
	"time"
)

func TestPartOfDeclarations(t *testing.T) {
	topology := mustParse(t, trio+`
exchange = [
  { name = "x", type = "topic", vhost = "v", bind = { exchange = "amq.headers", where = "kind = 'x'" } },
  { name = "y", type = "direct", at = "a" }, { name = "y", type = "fanout", at = "c" },
  { name = "amq.fanout", at = "c", bind = { exchange = "y" } },
]
[[queue]]
name = "q"
vhost = "v"
at = "c"
ttl = "1 min"
max_length = 5
max_bytes = "1KiB"
overflow = "drop-oldest"
dead_letter = "amq.direct"
dead_letter_key = "dead.{site}"
bind = [{ exchange = "x", key = "to.{site}" }, { exchange = "x" }]`)
	config := topology.SiteConfig("c")
	equal(t, config.Bindings[0].Where.String(), "kind = 'x'")
	equal(t, config, &SiteConfig{
		Vhosts:    []string{"/", "v"},
		Exchanges: []Exchange{{Vhost: "v", Name: "x", Type: "topic"}, {Vhost: "/", Name: "y", Type: "fanout"}},
		Queues: []Queue{{
			Vhost: "v", Name: "q", TTL: new(time.Minute), MaxLength: new(int64(5)), MaxBytes: new(int64(1024)), Overflow: DropOldest, DeadLetter: "amq.direct", DeadLetterKey: "dead.c",
		}},
		Bindings: []Binding{
			{Vhost: "v", Source: "amq.headers", Target: "x", ToExchange: true, Where: config.Bindings[0].Where},
			{Vhost: "/", Source: "y", Target: "amq.fanout", ToExchange: true},
			{Vhost: "v", Source: "x", Target: "q", Key: "to.c"}, {Vhost: "v", Source: "x", Target: "q", Key: "#"},
		},
	})
	equal(t, topology.SiteConfig("nowhere"), &SiteConfig{Vhosts: []string{"/"}})
}

func TestPartOfRetail(t *testing.T) {
	topology := retail(t)
	shop, london := topology.SiteConfig("shop-03"), topology.SiteConfig("london")
	equal(t, shop.Queues[0], Queue{Vhost: "/", Name: "price-feed", Overflow: Reject})
	equal(t, shop.Lanes, []Lane{{"sales-in", Normal, Backlog{MaxBytes: 2 << 30}}, {Name: "alarms-in", Priority: Urgent}, {Name: "returns-in"}})
	equal(t, london.Lanes, []Lane{{"prices-out", Bulk, Backlog{MaxAge: 7 * 24 * time.Hour, KeepLatest: true}}, {Name: "alarms-in", Priority: Urgent}, {Name: "queue:on-call"}})
	equal(t, shop.SharedQueues, []SharedQueue{{Vhost: "/", Name: "on-call", Lane: "queue:on-call", Sites: []string{"london", "newyork"}}})
	equal(t, topology.Links("aurora"), []Link{{Peer: "london", Cost: 1, BitsPerSecond: 512_000, Metered: true}})
	equal(t, topology.Links("shop-09"), []Link{{Peer: "london", Cost: 10}, {Peer: "newyork", Cost: 1}})
}

// These spellings are on users' disks.
func TestShovelsAndUnnamedLanes(t *testing.T) {
	config := mustParse(t, trio+`
exchange = [{ name = "a@b", type = "topic", vhost = "v" }]
federation = [{ exchange = "a@b", vhost = "v", across = "*" }, { exchange = "amq.topic", across = "*" }]
[[shovel]]
vhost = "v"
from = { site = "c", exchange = "a@b", key = "{site}.#" }
to = { site = ["b", "a"], exchange = "amq.topic", key = "from.{site}", vhost = "/" }
balance = "round-robin"
[[shovel]]
from = { site = "c", exchange = "amq.direct" }
to = { site = "c", queue = "q" }`).SiteConfig("c")
	equal(t, config.Lanes[:2], []Lane{{Name: "exchange:a%40b@v"}, {Name: "exchange:amq.topic"}})
	equal(t, config.Shovels, []Shovel{
		{Lane: "shovel:exchange:a%40b@v>exchange:amq.topic", Vhost: "v", FromExchange: "a@b", FromKey: "c.#",
			ToSites: []string{"a", "b"}, ToVhost: "/", ToExchange: "amq.topic", ToKey: "from.c", RewriteKey: true, Balance: RoundRobin},
		{Lane: "shovel:exchange:amq.direct>queue:q", Vhost: "/", FromExchange: "amq.direct", FromAll: true, ToSites: []string{"c"}, ToVhost: "/", ToQueue: "q", Balance: Nearest},
	})
}

func TestOverlappingQueueFederationsMerge(t *testing.T) {
	config := mustParse(t, `network = "n"
site."s{1..6}".address = "{site}.example:1"
queue = [{ name = "q" }]
federation = [
  { queue = "q", from = "s1", to = "s2", name = "first" },
  { queue = "q", from = "s3", to = "s4" },
  { queue = "q", across = ["s5", "s6"] },
  { queue = "q", from = "s2", to = "s3" },
]`).SiteConfig("s2")
	equal(t, config.SharedQueues, []SharedQueue{
		{"/", "q", "first", []string{"s1", "s2", "s3", "s4"}, []string{"s1"}, []string{"s3", "s4"}},
		{"/", "q", "queue:q", []string{"s5", "s6"}, nil, nil},
	})
}
