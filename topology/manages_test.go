package topology

import (
	"slices"
	"strings"
	"testing"
)

func TestManagesIsASiteSetThatGoesOneWay(t *testing.T) {
	const text = `
network = "n"
[site."hub-{1..2}"]
address = "{site}.example:7400"
manages = "role=shop"
[site."shop-{1..3}"]
labels = { role = "shop" }
[[link]]
between = ["shop-*", "hub-*"]
`
	parse := func(old, replacement string) (*Topology, []Problem) {
		return Parse("t", []byte(strings.Replace(text, old, replacement, 1)))
	}
	network, problems := parse("", "")
	if network == nil {
		t.Fatal(problems)
	}
	if !network.Manages("hub-2", "shop-3") || network.Manages("shop-3", "hub-2") || network.Manages("hub-1", "hub-2") || network.Manages("hub-1", "nowhere") {
		t.Errorf("hub-2 manages %v, and shop-3 manages %v", network.Managed("hub-2"), network.Managed("shop-3"))
	}
	if got := network.Managers(); !slices.Equal(got, []string{"hub-1, hub-2 manage shop-{1..3}"}) {
		t.Errorf("got %q", got)
	}
	wider, _ := parse(`"role=shop"`, `"*"`)
	if got := Diff(network, wider); len(got) != 2 || got[0].String() != "change site hub-1: manages hub-2, shop-{1..3} (was shop-{1..3})" {
		t.Errorf("got %q", got)
	}
	if bad, problems := parse(`"role=shop"`, `"role=shops"`); bad != nil || len(problems) != 1 || problems[0].Line != 5 {
		t.Errorf("got %v", problems)
	}
}
