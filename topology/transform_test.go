package topology

import (
	"strings"
	"testing"
)

const transformHead = `network = "n"
site.a = {}
queue = [{ name = "in" }, { name = "mid" }, { name = "hot", bind = [{ exchange = "amq.topic", key = "hot", where = "n = 2" }] }]
[[shovel]]
name = "first"
from = { site = "a", queue = "in" }
to = { site = "a", queue = "mid" }
`

func TestAMistakeInAProgramIsReportedAtItsLine(t *testing.T) {
	for tail, line := range map[string]int{
		"jq = '.a |'":                          8,
		"jq = \".a\\n| nope\"":                 8,
		"jq = '''\n.a\n| .b +* 1\n| .c'''":     10,
		"jq = '''.a\n| nope(1)\n'''":           9,
		"jq = '''\n.a\n| .b\n| $nowhere\n'''":  11,
		"window = '1m'":                        8,
		"jq = '.'\nwindow = '0s'":              9,
		"jq = ''":                              8,
		"jq = 'import \"secret\" as $s; $s'\n": 8,
	} {
		parsed, problems := Parse("t", []byte(transformHead+tail))
		if parsed != nil || len(problems) != 1 || problems[0].Line != line {
			t.Errorf("%q: want one problem on line %d, got %v", tail, line, problems)
		}
	}
}

func TestExplainRunsAChainOfPrograms(t *testing.T) {
	network := mustParse(t, transformHead+`jq = '.[] | select(. > 0)'
[[shovel]]
name = "second"
from = { site = "a", queue = "mid" }
to = { site = "a", exchange = "amq.topic" }
window = "1m"
jq = '. as $all | {sum: add} | with_key("hot") | with_headers({n: ($all | length)})'`)
	for body, wants := range map[string][]string{
		`[1,0,2]`: {`in    [1,2]`, `out   {"sum":3}  key "hot"  headers {"n":2}`, `queue "hot" at a`},
		`[1]`:     {`wants "n = 2"`},
		`[0]`:     {"out   nothing", "filters it out"},
		`oops`:    {"parks it: the body is not JSON"},
	} {
		explanation, err := network.ExplainBody(Question{From: "a", Key: "in"}, []byte(body), nil)
		for _, want := range wants {
			if err != nil || !strings.Contains(explanation.String(), want) {
				t.Errorf("%s: want %q, got %v\n%s", body, want, err, explanation)
			}
		}
	}
}

func TestDiffShowsAChangedProgram(t *testing.T) {
	changes := Diff(mustParse(t, transformHead+"jq = '.a'"), mustParse(t, transformHead+"jq = '.b'\nwindow = '90s'"))
	if len(changes) != 1 || changes[0].Detail != `jq ".b" (was ".a"), window 90s (was unset)` {
		t.Errorf("got %v", changes)
	}
}
