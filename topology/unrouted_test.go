package topology

import (
	"fmt"
	"strings"
	"testing"
)

const unroutedNetwork = `network = "t"
site.a.address = "a.example:1"
site.b = {}
site.c = {}
site.d = {}
exchange = [{ name = "x", type = "topic"RULE }]
queue = [{ name = "q", at = "d", bind = [{ exchange = "x", key = "on.d" }] }]
federation = [{ exchange = "x", from = "a", to = "b", keys = ["*.*"] }, { exchange = "x", from = "b", to = ["c", "d"], keys = ["on.*"] }]
`

func parseUnrouted(t *testing.T, rule string) *Topology {
	t.Helper()
	parsed, problems := Parse("t.toml", []byte(strings.Replace(unroutedNetwork, "RULE", rule, 1)))
	if parsed == nil {
		t.Fatal(problems)
	}
	return parsed
}

func TestExplainSaysWhereAMessageIsParked(t *testing.T) {
	for _, test := range []struct{ rule, key, want string }{
		{"", "typo", "at a, it is parked"},
		{"", "off.b", "at b, it is parked"},
		{"", "on.c", "at c, it is parked"},
		{`, unrouted = "drop"`, "typo", "at a, it is dropped and counted"},
	} {
		explanation, err := parseUnrouted(t, test.rule).Explain(Question{From: "a", Exchange: "x", Key: test.key})
		if text := explanation.String(); err != nil || !strings.Contains(text, test.want) || strings.Count(text, ", it is ") != 1 {
			t.Errorf("%+v: got %v\n%s", test, err, text)
		}
	}
}

func TestCheckAndPlanKnowOfParking(t *testing.T) {
	parks, drops := parseUnrouted(t, `, unrouted = "park"`), parseUnrouted(t, `, unrouted = "drop"`)
	if got := fmt.Sprint(parks.Warnings()); !strings.Contains(got, `nothing is bound to exchange "x" at c, so`) {
		t.Errorf("the warnings are %s", got)
	}
	if got := drops.Warnings(); len(got) > 0 {
		t.Errorf("the warnings are %v", got)
	}
	if got := Diff(parseUnrouted(t, ""), parks); len(got) > 0 {
		t.Errorf("spelling out the default changes %v", got)
	}
	if got := fmt.Sprint(Diff(parks, drops)); !strings.Contains(got, "unrouted drop (was unset)") {
		t.Errorf("the changes are %s", got)
	}
}
