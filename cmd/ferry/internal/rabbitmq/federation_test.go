package rabbitmq

import (
	"fmt"
	"strings"
	"testing"
)

// drawing returns an export that federates the exchange and the queue "x" from upstreams with these settings.
func drawing(applyTo string, upstreams ...string) string {
	for i, settings := range upstreams {
		upstreams[i] = fmt.Sprintf(`{"component": "federation-upstream", "name": "u%d", "value": {%s}}`, i, settings)
	}
	return fmt.Sprintf(`"exchanges": [{"name": "x", "type": "topic"}], "queues": [{"name": "x"}], "parameters": [%s],
		"policies": [{"name": "p", "pattern": "^x$", "apply-to": %q, "definition": {"federation-upstream-set": "all"}}]`, strings.Join(upstreams, ","), applyTo)
}

func uri(host string) string { return `"uri": "amqp://u:SECRET@` + host + `"` }

func TestFederationShapes(t *testing.T) {
	const none, x = `"queues": []`, "exchanges"
	a, b, c := uri("a"), uri("b"), uri("c")
	importSites(t, drawing("all", b, c), drawing("all", a, c), drawing("all", a, b)).
		writes("exchange = \"x\"\nacross = [\"a\", \"b\", \"c\"]\nmax_hops = 1\ndemand = true\n", "queue = \"x\"\nacross = [\"a\", \"b\", \"c\"]\n\n")
	importSites(t, drawing(x, b, c), none, none).
		writes("from = [\"b\", \"c\"]\nto = \"a\"", "Not in the export of b", "[[exchange]]\nname = \"x\"\ntype")

	const twoHops = `, "max-hops": "2"`
	chain := importSites(t, none, drawing(x, a), drawing(x, b+twoHops), drawing(x, c+twoHops))
	for site, want := range map[string]string{"a": "[]", "b": "[a]", "c": "[a b]", "d": "[b c]"} {
		all, onDemand := chain.Origins(site, "/", "x")
		equal(t, fmt.Sprint(all, onDemand), want+" "+want)
	}
}

func TestAPolicyFederatesStandardExchanges(t *testing.T) {
	importSites(t, strings.Replace(drawing("exchanges", uri("b")), "^x$", `^amq\\.t`, 1), `"queues": []`).writes("exchange = \"amq.topic\"\nfrom = \"b\"")
}

func TestUpstreamsThatNoFederationExpresses(t *testing.T) {
	shovels := func(r imported) int { return len(r.SiteConfig("a").Shovels) + len(r.SiteConfig("b").Shovels) }
	renamed := importSites(t, drawing("all", uri("b")+`, "exchange": "y", "queue": "y"`), `"queues": []`).
		writes(`from = { site = "b", exchange = "y" }`).lists("Written as a shovel", "a shared queue has one name")
	equal(t, shovels(renamed), 1)

	inVhost := strings.ReplaceAll(drawing("exchanges", uri("a/%2F")), `"name"`, `"vhost": "v", "name"`)
	equal(t, shovels(importSites(t, drawing("exchanges", uri("b/v")), inVhost).lists("in a loop")), 0)

	unknown := importSites(t, drawing("exchanges", uri("far.example"))).lists("not among the sites", "(far.example)").writes("# [[shovel]]")
	equal(t, shovels(unknown), 0)
}

func TestAHopLimitIsListedOnlyWhereAShovelDefeatsIt(t *testing.T) {
	const none, x, renamed = `"queues": []`, "exchanges", `, "exchange": "y"`
	for name, c := range map[string]struct {
		first, second string
		listed        bool
	}{
		"federations alone":    {"", "", false},
		"a shovel, then one":   {renamed, "", true},
		"a limit that is wide": {renamed, `, "max-hops": 2`, false},
		"no chain":             {"", renamed, false},
	} {
		report := importSites(t, none, drawing(x, uri("a")+c.first), drawing(x, uri("b")+c.second)).report
		if strings.Contains(report, "hop limit") != c.listed {
			t.Errorf("%s: got\n%s", name, report)
		}
	}
}

func TestWhatIsFederatedIsDeclaredHoweverBrief(t *testing.T) {
	brief := strings.NewReplacer(`"type": "topic"`, `"type": "topic", "auto_delete": true`,
		`{"name": "x"}`, `{"name": "x", "durable": false, "auto_delete": true, "arguments": {"x-expires": 60000}}`)
	importSites(t, brief.Replace(drawing("all", uri("b"))), `"queues": []`).
		writes("\nexchange = \"x\"\nfrom", "\nqueue = \"x\"\nfrom", "auto_delete = true\ndurability = \"transient\"\nexpires = \"1min\"")
}

func TestHostsAreMatchedToSites(t *testing.T) {
	for uris, want := range map[string]string{
		`"amqp://"`:                           `site = "a", queue`,
		`"amqp://u:SECRET@/v"`:                `site = "a", vhost = "v"`,
		`"amqp://localhost:5672/%2f"`:         `site = "a", queue`,
		`"amqp://B.example.com."`:             `site = "b", queue`,
		`["amqp://node1", "amqp://node2"]`:    `site = "b", queue`,
		`"amqp://10.0.0.7"`:                   `site = "c", queue`,
		`"amqp://[::1]:5673"`:                 `site = "c", queue`,
		`"amqp://[::1]:5674"`:                 `site = "a", uri = "amqp://[::1]:5674", queue`,
		`"amqp://twin"`:                       `site = "a", uri = "amqp://twin", queue`,
		`"amqp://me%40x:SE@SECRET@far/a%2Fb"`: `site = "a", uri = "amqp://me%40x@far/a%2Fb", password_env = "AMQP_FAR_ME_X_PASSWORD", queue`,
	} {
		const twin = `"original_cluster_name": "rabbit@twin", "queues": []`
		importAll(t, Request{
			Exports: exportsOf(shovel(`"src-queue": "q", "dest-queue": "r", "dest-uri": `+uris), `"original_cluster_name": "rabbit@node2", "queues": []`, twin, twin),
			Hosts:   []Host{{"c", "10.0.0.7"}, {"c", "[::1]:5673"}},
		}).writes("\nto = { "+want, `address = "10.0.0.7:7400"`)
	}
}

func shovel(settings string) string {
	return `"parameters": [{"component": "shovel", "name": "s:1", "vhost": "own", "value": {"src-uri": "amqp://", ` + settings + `}}]`
}

func TestAFaultyURIShowsNothing(t *testing.T) {
	for _, text := range []string{"amqp://u:12/SECRET@far", "amqp://u:1?SECRET@far", "amqp://u:SECRET", "u:SECRET@far", "amqp://u%3ASECRET@far", "amqp://far?password=x@SECRET", "${SECRET}"} {
		importSites(t, shovel(`"src-queue": "q", "dest-queue": "r", "dest-uri": "`+text+`"`)).lists("cannot be read")
	}
}

func TestShovels(t *testing.T) {
	for settings, want := range map[string]string{
		`"src-exchange": "amq.topic", "src-exchange-key": "k.#"`:                      "key = \"k.#\" }\nto = { site = \"b\", exchange = \"amq.topic\" }",
		`"src-exchange": "amq.direct", "dest-queue": "r"`:                             `exchange = "amq.direct", key = "" }`,
		`"src-exchange": "amq.fanout", "src-exchange-key": "#", "dest-queue": "r"`:    "\nfrom = { site = \"a\", exchange = \"amq.fanout\" }",
		`"src-queue": "q", "dest-exchange": "", "dest-exchange-key": "r"`:             `to = { site = "b", queue = "r" }`,
		`"src-queue": "q", "dest-queue": "r", "dest-queue-args": {"x-max-length": 3}`: "at = \"b\"\nmax_length = 3",
		`"src-queue": "q", "dest-queue": "r", "delete-after": "queue-length"`:         "deletes itself",
		`"src-queue": "q", "dest-queue": "r", "src-delete-after": 5`:                  "# [[shovel]]",
		`"src-queue": "q", "dest-queue": "r", "publish-properties": {"a": "SECRET"}`:  `"publish-properties" of shovel`,
		`"src-queue": "q", "dest-protocol": "amqp10"`:                                 "only AMQP 0-9-1",
		`"src-queue": "q", "dest-exchange": "absent"`:                                 `Commented out: exchange "absent" is not declared`,
		`"src-queue": "q"`: "original exchange",
	} {
		importSites(t, shovel(`"dest-uri": "amqp://b", `+settings), `"queues": []`).writes(want)
	}
	edge := shovel(`"src-queue": "q", "dest-queue": "r", "dest-uri": "amqp://c"`)
	importSites(t, edge, edge, `"queues": []`).writes("name = \"s-1\"\nfrom = { site = [\"a\", \"b\"], queue = \"q\" }")
}
