package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestKeysSpreadEvenlyAndANewSiteTakesOnlyItsShare(t *testing.T) {
	const keys = 20_000
	var hubs []string
	was := make([]string, keys)
	for len(hubs) < 8 {
		added := fmt.Sprintf("hub-%d", len(hubs)+1)
		hubs = slices.Insert(hubs, len(hubs)/2, added)
		shares := map[string]int{}
		for n := range keys {
			now := hubs[SiteForKey(hubs, fmt.Sprintf("order.%d", n))]
			if now != was[n] && now != added {
				t.Fatalf("adding %s moved key %d from %s to %s", added, n, was[n], now)
			}
			was[n] = now
			shares[now]++
		}
		for _, hub := range hubs {
			if fair := keys / len(hubs); shares[hub] < fair*9/10 || shares[hub] > fair*11/10 {
				t.Errorf("%s has %d keys, and a fair share among %d is %d", hub, shares[hub], len(hubs), fair)
			}
		}
	}
}

// An upgrade must not move keys.
func TestKeysKeepTheirSitesBetweenReleases(t *testing.T) {
	var got strings.Builder
	for n := range 24 {
		fmt.Fprint(&got, SiteForKey([]string{"east", "north", "west"}, fmt.Sprint("k.", n)))
	}
	if want := "210010101211201012100102"; got.String() != want {
		t.Errorf("got %s, want %s", &got, want)
	}
}

func TestExplainAndPlanKnowBalanceByKey(t *testing.T) {
	const shovel = `
shovel = [{ name = "s", from = { site = "a", exchange = "amq.topic" }, to = { site = ["b", "c"], queue = "q" }%s }]
queue = [{ name = "q" }]`
	nearest, byKey := mustParse(t, trio+fmt.Sprintf(shovel, "")), mustParse(t, trio+fmt.Sprintf(shovel, `, balance = "key", backlog.keep = "latest"`))
	for n := range 10 {
		key, hubs := fmt.Sprint("k.", n), []string{"b", "c"}
		got, err := byKey.Explain(Question{From: "a", Exchange: "amq.topic", Key: key})
		if err != nil || len(got.Deliveries) != 1 || got.Deliveries[0].Site != hubs[SiteForKey(hubs, key)] || !strings.Contains(got.String(), "by its routing key") {
			t.Errorf("%s: %v, %v", key, got, err)
		}
	}
	if got := fmt.Sprint(Diff(nearest, byKey)); !strings.Contains(got, "balance key (was unset)") {
		t.Errorf("the plan is %s", got)
	}
}
