package oracle

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

const base = `network = "test"
site.a.address = "a.example:1"
site.b.address = "b.example:1"
site.c.address = "c.example:1"
exchange = [{ name = "x", type = "topic" }, { name = "y", type = "fanout", at = "b", bind = [{ exchange = "x", key = "to.y" }] }, { name = "z", type = "fanout" }]
`

// spell writes outcomes as "q@a q@b|q@c": a copy in q at a, and one at either b or c.
func spell(outcomes []Outcome) string {
	var spelt []string
	for _, outcome := range outcomes {
		var targets []string
		for _, target := range outcome {
			var ends []string
			for _, end := range target {
				ends = append(ends, end.Place.Name+"@"+end.Place.Site)
			}
			targets = append(targets, strings.Join(ends, "|"))
		}
		slices.Sort(targets)
		spelt = append(spelt, strings.Join(targets, " "))
	}
	return strings.Join(spelt, " or ")
}

func TestExpect(t *testing.T) {
	const everywhere = `queue = [{ name = "q", bind = [{ exchange = "x" }] }]` + "\n"
	const chain = `federation = [{ exchange = "x", from = "a", to = "b" }, { exchange = "x", from = "b", to = "c"`
	for name, test := range map[string]struct{ topology, key, want string }{
		"local":       {everywhere, "k", "q@a"},
		"cycle":       {everywhere + chain + ` }, { exchange = "x", from = "c", to = "a" }]`, "k", "q@a q@b q@c"},
		"max_hops":    {everywhere + chain + `, max_hops = 1 }]`, "k", "q@a q@b"},
		"keys pass":   {everywhere + chain + `, keys = ["{site}.#"] }]`, "a.k", "q@a q@b q@c"},
		"keys stop":   {everywhere + chain + `, keys = ["*.k"] }]`, "k", "q@a q@b"},
		"where stops": {everywhere + chain + `, where = "n > 5" }]`, "k", "q@a q@b"},
		"shared":      {everywhere + chain + ` }, { queue = "q", across = ["b", "c"] }]`, "k", "q@a q@b|q@c"},
		"exchange to exchange": {
			`queue = [{ name = "r", at = "b", bind = [{ exchange = "y" }, { exchange = "x" }] }, { name = "s", at = "b", bind = [{ exchange = "y" }] }]` + "\n" + chain + " }]",
			"to.y", "r@b s@b",
		},
		"shovel with a choice": {everywhere + `shovel = [{ from = { site = "a", queue = "q" }, to = { site = ["b", "c"], queue = "q" } }]`, "k", "q@a|q@b|q@c"},
		"shovel rewrites": {
			`queue = [{ name = "q", bind = [{ exchange = "x", key = "from.a" }] }]
			shovel = [{ from = { site = "a", exchange = "x" }, to = { site = "c", exchange = "x", key = "from.{site}" } }]`, "k", "q@c",
		},
		"dead letters fan out": {
			`queue = [{ name = "q", bind = [{ exchange = "x" }], ttl = "1s", dead_letter = "z" }, { name = "r", bind = [{ exchange = "z" }] }, { name = "s", bind = [{ exchange = "z" }] }]`,
			"k", "r@a s@a or q@a",
		},
	} {
		parsed, problems := topology.Parse(name, []byte(base+test.topology))
		if parsed == nil {
			t.Fatal(problems)
		}
		o, err := New(parsed)
		if err != nil {
			t.Fatal(err)
		}
		expectation, err := o.Expect(Publish{Site: "a", Vhost: "/", Exchange: "x", Key: test.key, Fields: map[string]any{"n": int64(5)}})
		if err != nil {
			t.Fatal(err)
		}
		if got := spell(expectation.Outcomes); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestConditions(t *testing.T) {
	fields := map[string]any{"n": int64(7), "f": 1.5, "s": "it's 5%", "yes": true}
	for source, want := range map[string]bool{
		"n = 7.0": true, "n <> 7": false, "n / 2 = 3": true, "-f * 2 + 1 < -1.5": true, "yes": true, "NOT yes OR n >= 7": true,
		"n BETWEEN 1 AND 7 AND f NOT BETWEEN 2 AND 3": true, "s IN ('a', 'it''s 5%')": true, "s not in ('a')": true,
		"s LIKE 'i_''%'": true, "s LIKE '%!%' ESCAPE '!'": true, "s LIKE 'it'": false, "s = 7": false, "s <> 7": false,
		"gone IS NULL AND n IS NOT NULL": true, "gone = 1": false, "NOT (gone = 1)": false, "gone = 1 OR yes = TRUE": true,
	} {
		parsed, err := parseSelector(source)
		if err != nil || parsed.holds(fields) != want {
			t.Errorf("%s: want %t, error %v", source, want, err)
		}
	}
	for _, source := range []string{"n =", "(n = 1", "n = 1 1"} {
		if _, err := parseSelector(source); err == nil {
			t.Errorf("%s was accepted", source)
		}
	}
}
