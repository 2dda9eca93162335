package replicas

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

func TestASiteGrowsReplacesItsLeaderAndShrinks(t *testing.T) {
	withFleet(t, hq("a")+rules, func(f *fleet) {
		f.start()
		first, shop := f.whole()[0], f.machines["shop"]
		first.publish("", "orders", "single")

		f.apply(hq("a", "b", "c") + rules)
		f.until("it misses the new machines", func() bool { return first.hasProblem("replica-unreachable") })
		first.stop()
		first.start()
		first.publish("", "orders", "waiting")
		f.start("hq.b", "hq.c")
		f.whole("a", "b", "c")[1].publish("", "orders", "three")

		// The leader itself is replaced, while it runs.
		f.apply(hq("b", "c", "d") + rules)
		f.start("hq.d")
		f.whole("b", "c", "d")[1].publish("", "orders", "replaced")
		f.until("the old machine knows", func() bool { return first.hasProblem("replica-removed") })
		first.stop()

		// A wiped replica has a folder that knows nothing of d.
		b, last := f.machines["hq.b"], f.machines["hq.d"]
		b.kill()
		b.disk.Wipe()
		must(f.t, os.Remove(filepath.Join(b.config.Dir, "replicas.json")))
		b.start()
		f.whole("b", "c", "d")

		f.apply(hq("d") + rules)
		f.until("d is the whole site", func() bool {
			term, leads := last.Leading()
			return leads && term == 0
		})
		b.stop()
		f.machines["hq.c"].stop()
		last.stop()
		last.start()
		f.whole()
		last.expect("orders", "single", "waiting", "three", "replaced")
		last.publish("down", "", "price")
		shop.expect("prices", "price")
		if strings.Contains(f.log.String(), "running as") {
			f.t.Error("a change of replicas was taken for a clone")
		}
	})
}

func TestThreeReplicasBecomeFiveAndThreeAgain(t *testing.T) {
	const queue = "[[queue]]\nname = 'orders'"
	withFleet(t, hq("a", "b", "c")+queue, func(f *fleet) {
		f.start()
		f.whole("a", "b", "c")[1].publish("", "orders", "three")
		f.apply(hq("a", "b", "c", "d", "e") + queue)
		f.start("hq.d", "hq.e")
		f.whole("a", "b", "c", "d", "e")[1].publish("", "orders", "five")
		dead := f.machines["hq.a"]
		dead.kill()
		f.apply(hq("c", "d", "e") + queue)
		f.whole("c", "d", "e")

		// A machine that was removed while it was away learns that, and serves nobody.
		time.Sleep(time.Second)
		dead.start()
		f.until("it knows", func() bool { return dead.hasProblem("replica-removed") })
		dead.expectPage(dead.web(), "/readyz", http.StatusServiceUnavailable, "removed")
		f.whole("c", "d", "e")[1].expect("orders", "three", "five")
	})
}

func TestTheFirstMachineOfAGrownSiteRejoinsAfterAWipe(t *testing.T) {
	for name, forget := range map[string]bool{"of its data": false, "of all but its first folder": true} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, hq("a")+"[[queue]]\nname = 'orders'", func(f *fleet) {
				f.start()
				first := f.leader()
				f.apply(hq("a", "b", "c") + "[[queue]]\nname = 'orders'")
				f.start("hq.b", "hq.c")
				f.whole("a", "b", "c")[1].publish("", "orders", "kept")
				first.kill()
				if first.disk.Wipe(); forget {
					must(f.t, os.Remove(filepath.Join(first.config.Dir, "replicas.json")))
				}
				first.start()
				if _, leads := first.Leading(); leads && !forget {
					f.t.Error("it has started as a site of its own")
				}
				f.until("it is a replica", func() bool { return first.Status().Term > 0 })
				f.whole("a", "b", "c")
				first.expect("orders", "kept")
			})
		})
	}
}

func TestALostMajorityIsRecoveredFromOneReplica(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		f.start()
		replicas := f.whole("a", "b", "c")
		survivor := replicas[1]
		survivor.publish("", "orders", "before")
		time.Sleep(time.Second)
		for _, m := range []*machine{replicas[0], replicas[2]} {
			m.kill()
			m.disk.Wipe()
		}
		f.until("it knows", func() bool { return survivor.hasProblem("no-quorum") })
		survivor.stop()
		must(f.t, node.Recover(survivor.config))
		survivor.start()
		survivor.publish("", "orders", "alone")
		f.machines["shop"].publish("up", "", "sale")
		survivor.expect("sales", "sale")
		replicas[0].start()
		replicas[2].start()
		f.whole("a", "b", "c")
		survivor.kill()
		replicas[0].expect("orders", "before", "alone")
	})
}

func TestABackupIsRestoredIntoAnotherReplica(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+"[[queue]]\nname = 'orders'", func(f *fleet) {
		for _, m := range f.machines {
			must(f.t, m.disk.Close())
			m.disk = nil
		}
		f.start()
		replicas := f.whole("a", "b", "c")
		restored := replicas[1]
		restored.publish("", "orders", "backed up")
		var backup bytes.Buffer
		must(f.t, replicas[0].Backup(f.t.Context(), &backup, false))
		restored.publish("", "orders", "later")
		name := restored.Status().Replica
		for _, m := range replicas {
			m.stop()
		}

		info, err := node.Restore(&backup, restored.config.Dir, true)
		if must(f.t, err); info.Replica != name || replica.Exists(filepath.Join(restored.config.Dir, "data"), store.Options{}) {
			f.t.Errorf("the folder of %s is now that of %q, or still has its old group", name, info.Replica)
		}
		must(f.t, node.Recover(restored.config))
		f.start()
		f.whole("a", "b", "c")[2].expect("orders", "backed up")
	})
}

func TestASiteGrowsAgainWithItsOldMachines(t *testing.T) {
	const queue = "[[queue]]\nname = 'orders'"
	withFleet(t, hq("a", "b", "c")+queue, func(f *fleet) {
		f.start()
		f.whole("a", "b", "c")[1].publish("", "orders", "three")
		last := f.machines["hq.a"]
		f.apply(hq("a") + queue)
		f.until("a is the whole site", func() bool {
			term, leads := last.Leading()
			return leads && term == 0
		})
		f.machines["hq.b"].stop()
		f.machines["hq.c"].stop()
		last.publish("", "orders", "alone")
		f.apply(hq("a", "b", "c") + queue)
		f.start("hq.b", "hq.c")
		f.whole("a", "b", "c")[1].expect("orders", "three", "alone")
	})
}

func TestAChangeMustKeepAReplicaThatHasTheData(t *testing.T) {
	const queue = "[[queue]]\nname = 'orders'"
	withFleet(t, hq("a")+queue, func(f *fleet) {
		f.start()
		first := f.leader()
		first.publish("", "orders", "kept")
		f.apply(hq("a", "b", "c") + queue)
		f.until("it misses the new machines", func() bool { return first.hasProblem("replica-unreachable") })
		for _, machines := range [][]string{{"b", "c", "d"}, {"b"}} {
			if err := f.tryApply(hq(machines...) + queue); !errors.Is(err, node.ErrStranded) {
				f.t.Fatalf("leaving the site to %v, which have no data, gave %v", machines, err)
			}
		}
		f.start("hq.b", "hq.c")
		f.whole("a", "b", "c")
		f.apply(hq("b") + queue)
		last := f.machines["hq.b"]
		f.until("b is the whole site", func() bool {
			term, leads := last.Leading()
			return leads && term == 0
		})
		last.expect("orders", "kept")
	})
}
