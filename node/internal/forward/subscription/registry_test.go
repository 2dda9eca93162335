package subscription

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/catchup"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local/localtest"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const twoSites = `network = "test"
	site = { hub = { address = "127.0.0.1:7400" }, edge = {} }
	exchange = [{ name = "sales", type = "topic" }]
	federation = [{ exchange = "sales", from = "edge", to = "hub" }]`

// inRegistry runs a test in one transaction of a hub that cannot reach its edge.
func inRegistry(t *testing.T, test func(tx *store.Tx, reg *Registry)) {
	here := localtest.Start(t, twoSites)
	here.Store.Update(func(tx *store.Tx) {
		partners := catchup.NewPartners(tx, here, nil)
		reg := New(here, partners, catchup.OpenJournal(tx, here, partners, nil, nil))
		here.Vhosts.Adopt(tx, graph.Declarations(here.Graph.Config))
		reg.Load(tx)
		reg.Adopt(tx, nil)
		test(tx, reg)
	})
}

func TestAnEndedSubscriptionIsForgottenSoonOnlyIfNoSiteCouldBringItBack(t *testing.T) {
	inRegistry(t, func(tx *store.Tx, reg *Registry) {
		longAgo := tx.Now() - time.Hour
		for name, rec := range map[string]*record{
			"lapsed":         {spec: routing.SubscriptionSpec{Exchange: "amq.topic"}, gatheredAt: longAgo},
			"just gathered":  {spec: routing.SubscriptionSpec{Exchange: "amq.topic"}, gatheredAt: tx.Now()},
			"a site is away": {spec: routing.SubscriptionSpec{Exchange: "sales"}, gatheredAt: longAgo},
			"removed":        {spec: routing.SubscriptionSpec{Exchange: "amq.topic", Durable: true}, gatheredAt: longAgo, removedBy: "hub"},
		} {
			rec.id, rec.vhost, rec.spec.Name, rec.endedAt = name, broker.DefaultVhost, name, longAgo
			reg.addRecord(tx, rec)
		}
		reg.forgetDeadRecords(tx)
		var kept []string
		for s := range maps.Values(reg.byName) {
			kept = append(kept, s.records[0].spec.Name)
		}
		if slices.Sort(kept); !slices.Equal(kept, []string{"a site is away", "just gathered", "removed"}) {
			t.Errorf("kept %q", kept)
		}
	})
}

func TestRemovalsStaySmallAndCoverNothingElse(t *testing.T) {
	t.Parallel()
	inRegistry(t, func(tx *store.Tx, _ *Registry) {
		topicExchange := graph.Resource{Vhost: "/", Name: "amq.topic"}
		var rs removals
		var gone, kept []serial
		for i := range 5 * maxDeadRecords {
			if s := rs.next(topicExchange, 0); i%maxDeadRecords == 7 {
				kept = append(kept, s)
			} else {
				gone = append(gone, s)
			}
		}
		kept = append(kept, rs.next(topicExchange, 0), rs.next(topicExchange, time.Hour))
		for some := range slices.Chunk(gone, deathsPerSweep) {
			rs.add(tx, some)
		}
		has := func(s serial) bool { return rs.has(tx, s) }
		if slices.ContainsFunc(kept, has) || slices.ContainsFunc(gone, func(s serial) bool { return !has(s) }) {
			t.Error("what is remembered is not what was removed")
		}
		if _, ranges := readRanges(tx, removalsPrefix+gone[0].series); len(ranges) != 6 {
			t.Errorf("they take %d ranges", len(ranges))
		}

		var scattered []serial
		for i := range 2 * maxRemovalsBytes / 4096 {
			scattered = append(scattered, serial{series: fmt.Sprintf("%04096d", i)})
		}
		rs.add(tx, scattered)
		if count := len(tx.Keys(removalsPrefix)); count == 0 || count*4096 > maxRemovalsBytes {
			t.Errorf("%d series of 4 KiB are kept", count)
		}
	})
}

func TestSubscriptionsThatCameAndWentLeaveRoomForEarlyWordOfOthers(t *testing.T) {
	t.Parallel()
	inRegistry(t, func(tx *store.Tx, reg *Registry) {
		subject := graph.Resource{Vhost: "/", Name: "$share/1"}
		if !reg.AdmitUnknown(tx, "edge", subject) {
			t.Error("there is no room at the start")
		}
		reg.HearRecord(tx, "edge", subject, (&record{spec: routing.SubscriptionSpec{Name: "s", Exchange: "sales", Topic: "#"}}).table())
		reg.records[subject].endedAt = -2 * deadRecordLife
		if reg.forgetDeadRecords(tx); len(reg.records) != 0 || len(reg.unknown["edge"]) != 0 {
			t.Errorf("%d records are kept, and %v still take room", len(reg.records), reg.unknown)
		}
	})
}
