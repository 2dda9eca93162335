package simulations

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/report"
)

const replicatedTopology = "scenarios/topologies/replicated.toml"

// salesToHQ has a consumer at each replica, since clients go to them in turn.
const salesToHQ = `
	publish = [{ at = "shop-1", exchange = "sales", key = "sale", rate = "2/s" }]
	consume = [{ queue = "ledger" }, { queue = "ledger" }, { queue = "ledger" }]
`

func TestTheClientsOfADeadFollowerGiveTheirMessagesBack(t *testing.T) {
	t.Parallel()
	s, err := written(t, replicatedTopology, `duration = "1m"`+salesToHQ+`
		fault = [{ start = "10s", power_cut = "hq", replica = "follower" }]
		expect = { failovers = 0, held = 0, latency = [{ queue = "ledger", max = "5s" }] }`)
	mustPass(t, s, err, 1)
}

func TestALostMajorityHoldsMessagesAndLosesNone(t *testing.T) {
	t.Parallel()
	s, err := written(t, replicatedTopology, `duration = "1m"`+salesToHQ+`
		fault = [{ start = "20s", isolate = "hq", replica = ["leader", "follower"] }]
		expect = { wiped = 0, delivered = { max = 45 }, held = { min = 75 } }`)
	mustPass(t, s, err, 1)
}

func TestExploreFailsTheLeaderOfAReplicatedSite(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	s, err := written(t, replicatedTopology, `duration = "1h"
		publish = [{ at = "shop-*", exchange = "sales", key = "sale", rate = "12/min" }]`)
	if err != nil {
		t.Fatal(err)
	}
	result, leaders := mustExplore(t, s, time.Minute), 0
	for _, o := range result.report.Outages {
		if strings.HasSuffix(o.Subject, "(leader)") && o.SinglePoint == "" && o.Count(report.Unaffected) == 2 {
			leaders++
		}
		if o.Subject == "hq" && o.Count(report.Stops) != 2 {
			t.Errorf("%s of the whole site stops %d flows", o.Kind, o.Count(report.Stops))
		}
	}
	if leaders != 4 || !strings.Contains(result.String(), "power cut hq") {
		t.Errorf("%d losses of the leader go unnoticed:\n%v", leaders, result)
	}
}
