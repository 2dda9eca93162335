package rabbitmq

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/ferrymq/ferry/topology"
)

var update = flag.Bool("update", false, "rewrite testdata/imported.toml")

// imported is a result that has passed the check, and leaks no password: each in these tests holds SECRET.
type imported struct {
	*topology.Topology
	t            rapid.TB
	text, report string
}

func importAll(t rapid.TB, request Request) imported {
	t.Helper()
	request.Network = "imported"
	result, err := Import(request)
	if err != nil {
		t.Fatal(err)
	}
	checked, problems := topology.Parse("imported.toml", result.Topology)
	if checked == nil {
		t.Fatalf("%v in\n%s", problems, result.Topology)
	}
	if all := fmt.Sprint(string(result.Topology), result.Report, result.Warnings); strings.Contains(strings.ToUpper(all), "SECRET") {
		t.Errorf("a password leaks:\n%s", all)
	}
	return imported{checked, t, string(result.Topology), result.Report}
}

// exportsOf names the sites a, b, c and so on. Each text is the inside of a JSON object.
func exportsOf(texts ...string) (exports []Export) {
	for i, text := range texts {
		name := string(rune('a' + i))
		exports = append(exports, Export{Site: name, File: name + ".json", Vhost: "/", Data: []byte("{" + text + "}")})
	}
	return exports
}

func importSites(t rapid.TB, texts ...string) imported {
	t.Helper()
	return importAll(t, Request{Exports: exportsOf(texts...)})
}

func (r imported) writes(phrases ...string) imported {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.text, phrase) {
			r.t.Errorf("missing %q in\n%s", phrase, r.text)
		}
	}
	return r
}

// lists expects each phrase in the report, and in the file.
func (r imported) lists(phrases ...string) imported {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.report, phrase) {
			r.t.Errorf("missing %q in the report\n%s", phrase, r.report)
		}
	}
	return r.writes(phrases...)
}

func equal[T any](t rapid.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func importPair(t *testing.T, save func(string) string) imported {
	return importAll(t, Request{Exports: []Export{
		{Site: "shop", Data: []byte(save(fixture(t, "shop.json")))}, {Site: "london", Data: []byte(save(fixture(t, "london.json")))},
	}})
}

func TestTwoSites(t *testing.T) {
	result := importPair(t, strings.Clone)
	if *update {
		equal(t, os.WriteFile("testdata/imported.toml", []byte(result.text), 0o644), nil)
	}
	equal(t, result.text, fixture(t, "imported.toml"))
	equal(t, len(result.Warnings()), 0)
	explanation, err := result.Explain(topology.Question{From: "shop", Exchange: "sales", Key: "sale.1"})
	if err != nil || len(explanation.Deliveries) != 1 || explanation.Deliveries[0].Site != "london" {
		t.Errorf("got %v, %v", explanation, err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
			return encoded
		}
	}
	for _, save := range []func(string) string{
		func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		utf16(unicode.LittleEndian, unicode.UseBOM), utf16(unicode.BigEndian, unicode.UseBOM),
		strings.NewReplacer(": true", `: "true"`, ": 3600000", `: "3600000"`, ": 100000", ": 1e5", `"arguments": {}`, `"arguments": []`).Replace,
	} {
		equal(t, importPair(t, save).text, fixture(t, "imported.toml"))
	}
}

func TestUnreadableFiles(t *testing.T) {
	for data, want := range map[string]string{
		"":                                 "is empty",
		"{\n\"password\": SECRET}":         "line 2 is not valid JSON",
		`{"queues": [{"password": "SECRET`: "cut short",
		"{\"queues\": []}\n{}":             "line 2 goes on",
		"{\n\"queues\": \"b\xfcro\"}":      "line 2 is not UTF-8",
		`[{"name": "q"}]`:                  "not a definitions export",
		`{"error": "not_authorised"}`:      "not a definitions export",
		"{\x00}\x00":                       "without a byte order mark",
		"{\x00\x00\x00":                    "not UTF-8 or UTF-16",
		strings.Repeat(" ", MaxExportBytes) + "{}": "limit of 64 MiB",
	} {
		_, err := Import(Request{Network: "n", Exports: []Export{{Site: "a", File: "a.json", Data: []byte(data)}}})
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "a.json: ") || !strings.Contains(text, want) || strings.Contains(text, "SECRET") {
			t.Errorf("%.40q: got %v, want %s", data, err, want)
		}
	}
}

func TestExportsOfSingleVhosts(t *testing.T) {
	const queues = `"queues": [{"name": "q"}]}`
	result := importAll(t, Request{Exports: []Export{
		{Site: "a", File: "old.json", Data: []byte("{" + queues)},
		{Site: "a", File: "new.json", Data: []byte(`{"original_vhost_name": "new", ` + queues)},
		{Site: "a", File: "told.json", Vhost: "told", Data: []byte("{" + queues)},
	}}).lists("--vhost FILE=VHOST", `file "old.json" at a`)
	equal(t, result.SiteConfig("a").Vhosts, []string{"/", "new", "told"})
	equal(t, strings.Count(result.report, "\n"), 1)
}

func TestWhatIsLeftOutIsListed(t *testing.T) {
	result := importSites(t, `"surprise": [1], "vhosts": [{"name": "idle"}],
		"global_parameters": [{"name": "mqtt_port_to_vhost_mapping", "value": {"1883": "/"}}],
		"parameters": [{"component": "other", "name": "p", "value": {"token": "SECRET"}}, {"component": "federation-upstream", "name": "spare", "value": {}}],
		"policies": [{"name": "broken", "pattern": "(", "definition": {}}, {"name": "idle", "pattern": "^nothing$", "definition": {"max-length": 1}}],
		"exchanges": [{"name": "x", "type": "topic"}, {"name": "x", "type": "direct"}, {"name": "odd", "type": "match"}],
		"queues": [5, {"name": " padded"}, {"name": "brief", "arguments": {"x-expires": 1000}},
			{"name": "q", "arguments": {"x-own": "SECRET", "x-max-length": "many", "x-max-priority": 999, "x-dead-letter-exchange": "absent"}}],
		"bindings": [{"source": "x", "destination": "q", "routing_key": "{site}"}, {"source": "x", "destination": "q", "routing_key": "tab\t"},
			{"source": "x", "destination": "q", "routing_key": "good"}, {"source": "x", "destination": "brief"}, {"source": "gone", "destination": "q"},
			{"source": "amq.match", "destination": "q", "routing_key": "list", "arguments": {"a": [1]}}]`).
		lists(`"surprise"`, `vhost "idle"`, "mqtt_port", `"other" parameter "p"`, `"spare"`, `policy "broken"`, `policy "idle"`, "Defined twice", `exchange "odd"`,
			`item 1 of "queues"`, `" padded"`, `queue "brief" at a`, `"x-own"`, `"max-length" of`, "max_priority = 999", `"dead-letter-exchange" of`,
			`key "{site}"`, `tab\u0009`, `binding of queue "brief"`, `to "gone"`, `key "list"`)
	equal(t, result.SiteConfig("a").Queues, []topology.Queue{{Vhost: "/", Name: "q", Overflow: topology.Reject, ClientArguments: map[string]any{
		"x-queue-type": "classic", "x-own": "*", "x-max-length": "*", "x-max-priority": int64(999), "x-dead-letter-exchange": "absent"}}})
	equal(t, result.SiteConfig("a").Bindings, []topology.Binding{{Vhost: "/", Source: "x", Target: "q", Key: "good"}})
}

func TestExchangesThatChooseAndConsumerTimeouts(t *testing.T) {
	result := importSites(t, `
		"exchanges": [{"name": "shards", "type": "x-consistent-hash", "durable": true, "arguments": {"hash-header": "user"}},
			{"name": "any", "type": "x-local-random", "durable": true}],
		"queues": [{"name": "q", "durable": true, "arguments": {"x-consumer-timeout": 60000}}],
		"bindings": [{"source": "shards", "destination": "q", "routing_key": "3"}, {"source": "any", "destination": "q", "routing_key": ""}],
		"parameters": [{"component": "shovel", "name": "s", "value": {"src-uri": "amqp://", "src-exchange": "shards", "dest-uri": "amqp://", "dest-queue": "q"}}]`).
		writes(`hash_header = "user"`, `consumer_timeout = "1min"`).lists("hash is not RabbitMQ's", "cannot be a shovel's source")
	equal(t, result.SiteConfig("a").Bindings, []topology.Binding{{Vhost: "/", Source: "any", Target: "q"}, {Vhost: "/", Source: "shards", Target: "q", Key: "3"}})
}

func TestNothingIsListedWhereNothingIsWeakened(t *testing.T) {
	result := importSites(t, `"vhosts": [{"name": "/", "metadata": {"default_queue_type": "classic"}}],
		"exchanges": [{"name": "celery.pidbox", "type": "fanout", "durable": false}, {"name": "federation: x -> b", "type": "x-federation-upstream"}],
		"queues": [{"name": "federation: x -> b"}, {"name": "plain", "arguments": {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": ""}},
			{"name": "tuned", "arguments": {"x-queue-mode": "lazy", "x-overflow": "reject-publish", "x-max-priority": 0, "owner": "SECRET"}}],
		"bindings": [{"source": "amq.topic", "destination": "federation: x -> b"}, {"source": "amq.topic", "destination": "plain", "arguments": {"a": 1}},
			{"source": "amq.match", "destination": "plain", "arguments": {"x-match": "any"}}]`)
	equal(t, result.report, "")
	equal(t, len(result.SiteConfig("a").Exchanges), 1)
	equal(t, len(result.SiteConfig("a").Bindings), 1)
	equal(t, result.SiteConfig("a").Queues, []topology.Queue{
		{Vhost: "/", Name: "plain", Overflow: topology.Reject, TTL: new(time.Duration), DeadLetter: "amq.direct", DeadLetterEmptyKey: true},
		{Vhost: "/", Name: "tuned", Overflow: topology.Reject, ClientArguments: map[string]any{
			"x-queue-type": "classic", "x-queue-mode": "lazy", "x-overflow": "reject-publish", "x-max-priority": int64(0), "owner": "*"}},
	})
}

func TestADefaultTypeAndSessionQueuesAreListed(t *testing.T) {
	result := importSites(t, `"vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
		"queues": [{"name": "orders"}, {"name": "mqtt-subscription-dev1qos1"}, {"name": "stomp-subscription-wizcOCSt"}]`).
		lists(`default_queue_type "quorum"`, "mqtt-subscription-dev1qos1", "stomp-subscription-wizcOCSt")
	equal(t, result.SiteConfig("a").Queues, []topology.Queue{{Vhost: "/", Name: "orders", Overflow: topology.Reject, Quorum: true}})
}

func TestATopicPermissionIsNeverWidened(t *testing.T) {
	importSites(t, `"users": [{"name": "u"}, {"name": "v"}],
		"permissions": [{"user": "u", "configure": "^u", "write": "^amq", "read": ".*"}, {"user": "v", "write": "^v", "read": "^v"}],
		"topic_permissions": [{"user": "u", "exchange": "amq.topic", "write": "^u", "read": ".*"}, {"user": "v", "exchange": "amq.topic", "write": "^{client_id}", "read": "a(?=b)"}]`).
		writes(`topics = [{ exchange = "amq.topic", write = "^u", read = ".*" }]`, `topics = [{ exchange = "amq.topic", write = "", read = "" }]`).
		lists(`"write" of user "v"`, `"read" of user "v"`)
}

func TestLargeExports(t *testing.T) {
	queues := func(count int, fields string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(`{"name": "%0100d"%s}`, i, fields)
		}
		return `"queues": [` + strings.Join(items, ",") + "]"
	}
	result := importSites(t, queues(10_000, `, "auto_delete": true`)).writes("There is no room for")
	equal(t, strings.Count(result.report, "\n"), 10_000)
	if _, err := Import(Request{Network: "n", Exports: exportsOf(queues(4097, ""))}); !strings.Contains(fmt.Sprint(err), "more than 4096 [[queue]]") {
		t.Errorf("got %v", err)
	}
}

// Whatever a name holds, it reaches the topology byte for byte, or is listed.
func TestNamesAreText(t *testing.T) {
	pieces := []string{"a", `"`, `\`, "\n", "\r", "#", "'''", "[[queue]]", " ", "e\u0301", "\u0301", "\u200d", "\u202e", "\x00", "\x7f", "é", "😀", "\U000e0001", ":", "{site}", "="}
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		name, other := text.Draw(t, "name"), text.Draw(t, "other")
		spell := func(text string) string { encoded, _ := json.Marshal(text); return string(encoded) }
		result := importSites(t, strings.NewReplacer("NAME", spell(name), "OTHER", spell(other)).Replace(`"rabbit_version": OTHER, "original_cluster_name": OTHER,
			"users": [{"name": OTHER}], "queues": [{"name": NAME}], "exchanges": [{"name": OTHER, "vhost": NAME, "type": "topic"}],
			"policies": [{"name": OTHER, "pattern": "", "definition": {OTHER: 1}}],
			"parameters": [{"component": "shovel", "name": OTHER, "value": {"src-uri": "amqp://", "src-queue": NAME, "dest-uri": "amqp://far", "dest-queue": OTHER}}],
			"bindings": [{"source": "amq.match", "destination": NAME, "arguments": {OTHER: NAME}}, {"source": "amq.direct", "destination": NAME, "routing_key": OTHER}]`))
		queues := slices.DeleteFunc(result.SiteConfig("a").Queues, func(q topology.Queue) bool { return strings.HasPrefix(q.Name, "amq.") })
		if len(queues) == 0 {
			result.lists(fmt.Sprintf("queue %q (", name))
			return
		}
		equal(t, queues, []topology.Queue{{Vhost: "/", Name: name, Overflow: topology.Reject}})
		for _, b := range result.SiteConfig("a").Bindings {
			if b.Key != other && b.Headers[other] != name {
				t.Errorf("got %+v", b)
			}
		}
	})
}

func FuzzImport(f *testing.F) {
	f.Add([]byte(fixture(f, "london.json")), []byte(fixture(f, "shop.json")))
	f.Fuzz(func(t *testing.T, london, shop []byte) {
		result, err := Import(Request{Network: "n", Exports: []Export{{Site: "london", Data: london}, {Site: "shop", Data: shop}}})
		if err != nil && strings.Contains(err.Error(), "do not fit") {
			t.Fatal(err)
		}
		if _, problems := topology.Parse("fuzz.toml", result.Topology); err == nil && len(problems) > 0 {
			t.Fatal(problems)
		}
	})
}
