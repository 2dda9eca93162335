package graph

import (
	"reflect"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology"
)

func declaredBy(t *testing.T, entry string) *routing.Declared {
	t.Helper()
	parsed, problems := topology.Parse("test.toml", []byte("network = 'n'\nsite.a = {}\n"+entry))
	if parsed == nil {
		t.Fatal(problems)
	}
	return Declarations(parsed.SiteConfig("a"))["/"]
}

// requireEveryField fails for a field that none of the specs sets, so that a new option for clients needs a key in the topology.
func requireEveryField[T any](t *testing.T, specs []T, except ...string) {
	t.Helper()
	for field := range reflect.TypeFor[T]().Fields() {
		isSet := func(spec T) bool { return !reflect.ValueOf(spec).FieldByIndex(field.Index).IsZero() }
		if field.IsExported() && !slices.Contains(except, field.Name) && !slices.ContainsFunc(specs, isSet) {
			t.Errorf("no entry sets %s", field.Name)
		}
	}
}

func TestTheTopologyCanSayEveryQueueArgument(t *testing.T) {
	type given = map[string]any
	var specs []routing.QueueSpec
	for keys, asked := range map[string]given{
		`type = "quorum", delivery_limit = 0`:                         {"x-queue-type": "quorum", "x-delivery-limit": 0},
		`type = "stream", max_age = "7d", max_bytes = "1kB"`:          {"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": 1000},
		`ttl = "0s", expires = "1s", max_priority = 255`:              {"x-message-ttl": 0, "x-expires": 1000, "x-max-priority": 255},
		`max_length = 0, overflow = "drop-oldest"`:                    {"x-max-length": 0, "x-overflow": "drop-head"},
		`consumer_timeout = "2s"`:                                     {"x-consumer-timeout": 2000},
		`max_bytes = "0B"`:                                            {"x-max-length-bytes": 0, "x-overflow": "reject-publish"},
		`dead_letter = "amq.direct", dead_letter_key = ""`:            {"x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": ""},
		`single_active_consumer = true, dedupe = true`:                {"x-single-active-consumer": true, "x-dedupe": true},
		`dispatch = "random", group_by = "g", durability = "relaxed"`: {"x-dispatch": "random", "x-group-by": "g", "x-durability": "relaxed"},

		`max_length = 1, overflow = "reject-dead-letter", dead_letter = ""`: {"x-max-length": 1, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": ""},
		`auto_delete = true, client_arguments = { x-queue-mode = "lazy" }`:  {"x-queue-mode": "lazy"},
	} {
		got := declaredBy(t, `queue = [{ name = "q", `+keys+` }]`).Queues[0]
		want := routing.QueueSpec{Name: "q", Durable: true, AutoDelete: got.AutoDelete}
		if err := arguments.Queue(&want, tableOf(asked)); err != nil {
			t.Fatal(err)
		}
		if got.Arguments == "" {
			want.Arguments = ""
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %v, want %v", keys, got.Options(), want.Options())
		}
		specs = append(specs, got)
	}
	// An exclusive queue is one connection's, and a shared subscription is its members'. Only the broker sets Promoted.
	requireEveryField(t, specs, "Exclusive", "Promoted", "SubscriptionExchange", "SubscriptionTopic")
}

func TestTheTopologyCanSayEveryExchangeArgument(t *testing.T) {
	got := declaredBy(t, `exchange = [{ name = "x", type = "topic", delayed = true, dedupe = true, internal = true, alternate = "amq.fanout", client_arguments = {} }]`).Exchanges
	want := routing.ExchangeSpec{Name: "x", Type: "x-delayed-message", Durable: true, Internal: true}
	err := arguments.Exchange(&want, props.Table{{Name: "x-delayed-type", Value: "topic"}, {Name: "x-dedupe", Value: true}, {Name: "alternate-exchange", Value: "amq.fanout"}})
	if want.Arguments = routing.KeepArguments(nil); err != nil || got[0] != want {
		t.Errorf("got %+v, want %+v: %v", got[0], want, err)
	}
	for _, key := range []string{"header", "property"} {
		hashing := declaredBy(t, `exchange = [{ name = "x", type = "x-consistent-hash", hash_`+key+` = "timestamp" }]`).Exchanges[0]
		want := routing.ExchangeSpec{Name: "x", Type: routing.ConsistentHash, Durable: true}
		err := arguments.Exchange(&want, props.Table{{Name: "hash-" + key, Value: "timestamp"}})
		if want.Arguments = ""; err != nil || hashing != want {
			t.Errorf("got %+v, want %+v: %v", hashing, want, err)
		}
		got = append(got, hashing)
	}
	// A client may ask for auto-delete, and the exchange stays for the rules that name it.
	requireEveryField(t, got, "AutoDelete")
}
