package topology

import (
	"fmt"
	"strings"
	"testing"
)

const chain = `network = "test"
[site.shop-3]
labels = { pilot = "yes" }
[site.hq]
address = "127.0.0.1:1"
[site."shop-{1..6}"]
labels = { role = "shop", pilot = "no" }
[site."shop-{2..3}"]
labels = { floor = "1" }
relay = true
`

func TestAnEntryForPartOfARangeAddsToIt(t *testing.T) {
	topology := mustParse(t, chain)
	for name, want := range map[string]string{
		"shop-1": "map[pilot:no role:shop] false", "shop-2": "map[floor:1 pilot:no role:shop] true", "shop-3": "map[floor:1 pilot:yes role:shop] true",
	} {
		site, _ := topology.Site(name)
		equal(t, fmt.Sprint(site.Labels, site.Relay), want)
	}
	equal(t, len(topology.Sites()), 7)
}

func TestSiteSetsExclude(t *testing.T) {
	topology := mustParse(t, chain)
	for set, want := range map[string]string{
		"role=shop !shop-3":         "[shop-1 shop-2 shop-4 shop-5 shop-6]",
		"!floor=1 shop-{1..4}":      "[shop-1 shop-4]",
		"!shop-*":                   "[hq]",
		"hq shop-* !shop-{2..6}":    "[hq shop-1]",
		"shop-1 !role=shop":         "takes every site out",
		"role=shop !shop-7":         `there is no site "shop-7"`,
		"role=shop !pilot=probably": "no site has the label",
	} {
		sites, err := topology.Select(strings.Fields(set)...)
		if got := fmt.Sprint(sites, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", set, got, want)
		}
	}
}

func TestALabelThatStartsWithAnExclamationMarkStillSelects(t *testing.T) {
	sites, _ := mustParse(t, chain+"[site.odd]\nlabels = { '!k' = 'v' }").Select("!k=v")
	equal(t, sites, []string{"odd"})
}

func TestAKeyNamesItsDestination(t *testing.T) {
	topology := mustParse(t, `network = "n"
site = { hq = { address = "127.0.0.1:1" }, a = {}, "a.b" = {}, b = {}, outsider = {} }
queue = [{ name = "q", bind = [{ exchange = "x" }] }]
federation = [{ exchange = "x", from = "hq", to = ["!outsider"], keys = ["price.{to}.#", "{site}.for_{to}_only", "all"] }]`+topicX)
	for key, want := range map[string]string{
		"price.a": "a", "price.b.milk": "b", "price.a.b.milk": "a a.b", "price.outsider": "", "price.hq": "", "price.ab": "", "x.price.a": "",
		"hq.for_a.b_only": "a.b", "hq.for_a": "", "a.for_b_only": "", "all": "a a.b b", "": "",
	} {
		var routed, explained []string
		for _, leg := range topology.SiteConfig("hq").FanOuts[0].Route(key, nil) {
			routed = append(routed, leg.Sites...)
		}
		explanation, err := topology.Explain(Question{From: "hq", Exchange: "x", Key: key})
		for _, delivery := range explanation.Deliveries {
			if delivery.Site != "hq" {
				explained = append(explained, delivery.Site)
			}
		}
		equal(t, []any{key, strings.Join(routed, " "), strings.Join(explained, " "), err}, []any{key, want, want, nil})
	}
}

func TestVariantsOfAShovelShareTheirLaneAndTheirOutsideEnd(t *testing.T) {
	const shovel = "[[shovel]]\nname = 's'\nfrom = { site = %s, exchange = 'amq.topic' }\nto = { site = 'hq', uri = 'https://hook.example/in' }\n"
	topology := mustParse(t, chain+fmt.Sprintf(shovel, "['role=shop', '!pilot=yes']")+fmt.Sprintf(shovel, "'pilot=yes'")+"jq = '.t'")
	for site, program := range map[string]string{"shop-1": "", "shop-3": ".t"} {
		shovels := topology.SiteConfig(site).Shovels
		equal(t, []any{len(shovels), shovels[0].Lane, shovels[0].Transform.JQ}, []any{1, "s", program})
	}
	hq := topology.SiteConfig("hq")
	equal(t, []int{len(hq.Outside), len(hq.Queues)}, []int{1, 1})
}
