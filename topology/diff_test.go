package topology

import (
	"fmt"
	"strings"
	"testing"
)

func TestDiff(t *testing.T) {
	before := retail(t)
	for _, c := range []struct{ old, edit, want string }{
		{`at = "role=dc"`, `at = ["newyork", "lon*"] # the same sites`, ""},
		{`"retail"`, `"shops"`, `change network shops: was "retail"`},
		{"cost = 10", "cost = 5", "change link london to shop-{09..12}: cost 5 (was 10)\nchange link newyork to shop-{01..08}: cost 5 (was 10)"},
		{`"2GiB"`, `"1 GB"`, "change federation sales-in from aurora, shop-{01..12}: max_bytes 1GB (was 2GiB)"},
		{`name = "ledger"`, "name = 'ledger'\nttl = '90s'", "change queue ledger at london, newyork: ttl 90s (was unset)"},
		{`key = "price.#"`, `key = "#"`, `change binding prices -> queue price-feed at aurora, shop-{01..12}: key "#" (was "price.#")`},
		{`name = "returns-in"`, "name = 'returns-in'\nbalance = 'round-robin'", "change shovel returns-in from shop-{01..12}: balance round-robin (was unset)"},
		{`at = "london"`, `at = "newyork"`, "remove queue large-sales at london\nadd queue large-sales at newyork\nremove binding"},
		{"{09..12}", "{09..11}", "remove site shop-12: labels \"region=us\" \"role=shop\"\nremove link shop-12 to newyork: cost 1\n"},
	} {
		var lines []string
		for _, change := range Diff(before, mustParse(t, strings.Replace(string(before.Source()), c.old, c.edit, 1))) {
			lines = append(lines, change.String())
		}
		if got := strings.Join(lines, "\n"); got != c.want && (!strings.HasPrefix(c.want, "remove") || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%s gives\n%s\nwant\n%s", c.edit, got, c.want)
		}
	}
}

func TestDiffSeesTheOrderOfFederations(t *testing.T) {
	rule := func(name string) string {
		return "\n[[federation]]\nexchange = 'amq.topic'\nfrom = 'a'\nto = 'b'\nname = '" + name + "'"
	}
	changes := Diff(mustParse(t, trio+rule("one")+rule("two")), mustParse(t, trio+rule("two")+rule("one")))
	equal(t, fmt.Sprint(changes), "[change federation two from a: now comes before one]")

	variant := strings.Replace(rule("one"), "from = 'a'", "from = 'c'", 1)
	changes = Diff(mustParse(t, trio+variant+rule("two")+rule("one")), mustParse(t, trio+variant+rule("one")+rule("two")))
	equal(t, fmt.Sprint(changes), "[change federation one from a: now comes before two]")
}

func TestDiffFromNothing(t *testing.T) {
	equal(t, Diff(nil, mustParse(t, "network = 'n'\n[site.a]")), []Change{{"add", "site", "a", []string{"a"}, ""}})
}

func TestDiffSeesAShovelBecomeAWebhookAndBack(t *testing.T) {
	shovel := func(to string) *Topology {
		return mustParse(t, trio+"\n[[shovel]]\nname = 's'\nfrom = { site = 'a', exchange = 'amq.topic' }\nto = { site = 'b', "+to+" }")
	}
	inside, webhook := shovel("exchange = 'amq.direct'"), shovel("uri = 'https://api.example/', timeout = '5s'")
	for want, changes := range map[string][]Change{"to timeout 5s (was unset)": Diff(inside, webhook), "to timeout unset (was 5s)": Diff(webhook, inside)} {
		if got := fmt.Sprint(changes); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
