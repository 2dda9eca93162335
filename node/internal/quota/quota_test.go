package quota

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
)

// withVhosts runs a test in virtual time, on a node with two vhosts. Only the first has limits of its own.
func withVhosts(t *testing.T, node, own Limits, test func(t *testing.T, first, second *Vhost)) {
	synctest.Test(t, func(t *testing.T) {
		log, err := store.Open(t.TempDir(), store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = log.Close() }()
		nothing := func(*store.Tx) {}
		n := NewNode(log, slog.New(slog.DiscardHandler), Hooks{
			Measure: func(*store.Tx, string) (int64, int64) { return 0, 0 }, DiskHasRoom: nothing, PublishersHaveRoom: nothing, ArrivalsHaveRoom: nothing,
		})
		defer log.Update(func(*store.Tx) { n.Stop() })
		var first, second *Vhost
		log.Update(func(tx *store.Tx) {
			first, second = n.AddVhost("first"), n.AddVhost("second")
			n.SetLimits(tx, node, func(name string) Limits { return map[string]Limits{"first": own}[name] })
		})
		test(t, first, second)
	})
}

func fill(v *Vhost, r Resource) (taken int, refusal error) {
	for ; v.Admit(r, 1) == nil; taken++ {
		v.Count(r, 1)
	}
	return taken, v.Admit(r, 1)
}

func TestVhostThatFloodsLeavesAShareToTheOthers(t *testing.T) {
	withVhosts(t, Limits{Queues: 100}, Limits{}, func(t *testing.T, first, second *Vhost) {
		if taken, err := fill(first, Queues); taken != 75 || !strings.Contains(err.Error(), "vhost 'first'") {
			t.Errorf("the first took %d, and then: %v", taken, err)
		}
		if taken, _ := fill(second, Queues); taken != 19 {
			t.Errorf("the second took %d of the 25 that were left", taken)
		}
	})
}

func TestVhostsOwnLimitCannotPassTheNodes(t *testing.T) {
	withVhosts(t, Limits{Queues: 100}, Limits{Queues: 500}, func(t *testing.T, first, _ *Vhost) {
		if taken, err := fill(first, Queues); taken != 100 || !strings.Contains(err.Error(), "this node") {
			t.Errorf("it took %d, and then: %v", taken, err)
		}
	})
}

func TestMessageLargerThanTheMemoryLimitGoesAlone(t *testing.T) {
	withVhosts(t, Limits{}, Limits{Memory: 1000}, func(t *testing.T, first, _ *Vhost) {
		if err := first.Reserve(5000); err != nil {
			t.Fatal(err)
		}
		if first.Reserve(1) == nil || first.DeliveryPause() == 0 {
			t.Error("more was let in beside it")
		}
		if first.AddMemory(-5000); first.Reserve(1) != nil || first.DeliveryPause() != 0 {
			t.Error("its memory was not given back")
		}
	})
}

func TestPublishRateAllowsOneSecondsBurstAndThenItsPace(t *testing.T) {
	withVhosts(t, Limits{}, Limits{PublishRate: 100}, func(t *testing.T, first, _ *Vhost) {
		time.Sleep(time.Hour) // a lull earns no more than that burst
		began := time.Now()
		for left := 400; left > 0; {
			allowed, err := first.AwaitTurn(t.Context(), left, false)
			if err != nil {
				t.Fatal(err)
			}
			left -= allowed
		}
		if took := time.Since(began).Round(time.Millisecond); took != 3*time.Second {
			t.Errorf("400 messages took %v of virtual time", took)
		}
	})
}
