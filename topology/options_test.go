package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const withOptions = trio + `
exchange = [
  { name = "x", type = "direct", alternate = "rest", delayed = true, dedupe = true },
  { name = "rest", type = "headers", internal = true, alternate = "x" },
]
federation = [{ exchange = "x", from = "b", to = "c" }, { exchange = "x", from = "c", to = "a", max_hops = 1, demand = true }]
[[queue]]
name = "log"
type = "stream"
max_age = "7d"
dedupe = true
bind = { exchange = "rest", headers = { n = 1, kind = "a" }, match = "any" }
[[queue]]
name = "jobs"
at = "a"
bind = { exchange = "x", key = "job" }
max_length = 5
overflow = "reject-dead-letter"
dead_letter = ""
dead_letter_key = "log"
max_priority = 9
delivery_limit = 3
dispatch = "random"
group_by = "user"
durability = "relaxed"
[[queue]]
name = "solo"
single_active_consumer = true
`

func TestOptionsReachThePart(t *testing.T) {
	config := mustParse(t, withOptions).SiteConfig("a")
	equal(t, config.Exchanges, []Exchange{
		{Vhost: "/", Name: "x", Type: "direct", Alternate: "rest", Delayed: true, Dedupe: true},
		{Vhost: "/", Name: "rest", Type: "headers", Alternate: "x", Internal: true},
	})
	equal(t, config.Queues, []Queue{
		{Vhost: "/", Name: "log", Overflow: Reject, Stream: true, MaxAge: 7 * 24 * time.Hour, Dedupe: true},
		{Vhost: "/", Name: "jobs", Overflow: Reject, MaxLength: new(int64(5)), DeadLetterRejected: true, DeadLetterDefault: true, DeadLetterKey: "log",
			MaxPriority: 9, DeliveryLimit: new(int64(3)), Dispatch: "random", GroupBy: "user", Durability: "relaxed"},
		{Vhost: "/", Name: "solo", Overflow: Reject, SingleActive: true},
	})
	equal(t, config.Bindings[0], Binding{Vhost: "/", Source: "rest", Target: "log", Headers: map[string]any{"n": int64(1), "kind": "a"}, Match: "any"})
}

func TestDiffSeesEveryOption(t *testing.T) {
	before := mustParse(t, withOptions)
	for _, c := range []struct{ old, edit, want string }{
		{`alternate = "rest", `, "", `alternate unset (was "rest")`},
		{"delayed = true, dedupe = true", "internal = true", "delayed unset (was true), dedupe unset (was true), internal true (was unset)"},
		{"type = \"stream\"\nmax_age = \"7d\"\ndedupe = true", "", "type unset (was stream), max_age unset (was 7d), dedupe unset (was true)"},
		{"n = 1", "n = 1.0", `headers "kind"="a" "n"=1.0 (was "kind"="a" "n"=1)`},
		{`"any"`, `"all"`, "match all (was any)"},
		{`"reject-dead-letter"`, `"reject"`, "overflow unset (was reject-dead-letter)"},
		{`dead_letter = ""`, `dead_letter = "x"`, `dead_letter "x" (was "")`},
		{"max_priority = 9\ndelivery_limit = 3", "", "max_priority unset (was 9), delivery_limit unset (was 3)"},
		{"dispatch = \"random\"\ngroup_by = \"user\"", "single_active_consumer = true", `single_active_consumer true (was unset), dispatch unset (was random), group_by unset (was "user")`},
		{`"relaxed"`, `"sync"`, "durability sync (was relaxed)"},
		{"delivery_limit = 3", "delivery_limit = 0\nttl = '0s'", "ttl 0 (was unset), delivery_limit 0 (was 3)"},
		{"single_active_consumer = true", "single_active_consumer = true\ntype = 'quorum'\nexpires = '1h'", "type quorum (was unset), expires 1h (was unset)"},
		{`dead_letter_key = "log"`, "dead_letter_key = ''\nauto_delete = true", `dead_letter_key "" (was "log"), auto_delete true (was unset)`},
		{"delayed = true", "delayed = true, client_arguments = { a = 1 }", `client_arguments {"a"=1} (was unset)`},
	} {
		changes := Diff(before, mustParse(t, strings.Replace(withOptions, c.old, c.edit, 1)))
		if len(changes) != 1 || changes[0].Detail != c.want {
			t.Errorf("got %v, want %s", changes, c.want)
		}
	}
}

func TestASignedVersionMayFederateAnOrderedQueue(t *testing.T) {
	source := []byte(trio + `
		federation = [{ queue = "q", across = "*" }]
		queue = [{ name = "q", single_active_consumer = true }]`)
	if refused, _ := Parse("new.toml", source); refused != nil {
		t.Error("a new file was accepted")
	}
	if signed, problems := ParseSigned("version 1", source); signed == nil {
		t.Error(problems)
	}
	// Work that only flows towards the one consumer stays in order.
	mustParse(t, trio+`
		federation = [{ queue = "q", from = "a", to = "b" }]
		queue = [{ name = "q", at = "a" }, { name = "q", at = "b", single_active_consumer = true }]`)
}

func TestExplainFollowsAlternatesAndHeaders(t *testing.T) {
	topology, wanted := mustParse(t, withOptions), fieldMap{"n": int64(1)}
	for _, c := range []struct {
		question        Question
		queues, mention string
	}{
		{Question{"a", "", "x", "job", wanted}, "jobs[a]", "x-delay"},
		{Question{"a", "", "x", "other", wanted}, "log[a]", `the alternate of "x"`},
		{Question{"a", "", "x", "other", nil}, "", `wants any of the headers "kind"="a" "n"=1`},
		{Question{"b", "", "x", "other", wanted}, "log[b c]", ""},
		{Question{"c", "", "x", "job", wanted}, "jobs[c a]", "on demand"},
		{Question{"c", "", "x", "other", wanted}, "log[c]", ""},
		{Question{"a", "", "rest", "", wanted}, "", "is internal"},
	} {
		explanation, err := topology.Explain(c.question)
		var queues []string
		for _, d := range explanation.Deliveries {
			queues = append(queues, fmt.Sprint(d.Queue, d.Path))
		}
		if err != nil || strings.Join(queues, " ") != c.queues || !strings.Contains(explanation.String(), c.mention) {
			t.Errorf("%+v: got %v, %v\n%s", c.question, queues, err, explanation)
		}
	}
}
