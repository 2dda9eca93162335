package disk

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
	"github.com/ferrymq/ferry/store/replica/replicatest"
)

// replicas is a site whose machines fail at random while messages flow.
type replicas struct {
	*replicatest.Site
	t      *testing.T
	random *rand.Rand
	names  []string
	disks  map[string]*Disk
}

func withReplicas(t *testing.T, seed uint64, count, machines int, capacityBytes int64, test func(r *replicas)) {
	scratch := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		r := &replicas{t: t, random: rand.New(rand.NewPCG(seed, 0)), names: []string{"a", "b", "c", "d", "e"}, disks: map[string]*Disk{}}
		for _, name := range r.names {
			latency := time.Duration(1+r.random.IntN(8)) * time.Millisecond
			r.disks[name] = New(r.random.Uint64(), scratch, Options{SyncLatency: latency, CapacityBytes: capacityBytes})
		}
		r.Site = replicatest.New(t, r.names[:count], func(name string) (string, store.Options) {
			return "data", store.Options{Disk: r.disks[name].Mount(), SegmentBytes: max(capacityBytes/32, 32<<10)}
		})
		defer func() {
			for _, d := range r.disks {
				d.Crash()
			}
			r.StopAll()
			for _, d := range r.disks {
				must(t, d.Close())
			}
		}()
		r.Start(r.names[:count]...)
		r.Publish(1, 10)
		r.Settle()
		r.names = r.names[:machines]
		r.revive()
		test(r)
	})
}

// work sends and removes messages for up to a time, whether or not they can be confirmed.
func (r *replicas) work(most time.Duration) {
	for end := time.Now().Add(time.Duration(r.random.Int64N(int64(most)))); time.Now().Before(end); {
		if _, st := r.Leading(); st != nil && st.HasRoom() {
			size := 1 + r.random.IntN(1500)
			if r.random.IntN(300) == 0 {
				size = 150_000
			}
			if r.Send(st, 1+r.random.IntN(5), size); r.random.IntN(20) == 0 {
				r.Trim(st, uint64(r.random.IntN(150)))
			}
		}
		time.Sleep(time.Duration(r.random.IntN(40_000)) * time.Microsecond)
	}
}

// kill ends replicas without a word to the others.
func (r *replicas) kill(how func(*Disk), names ...string) {
	for _, name := range names {
		r.Cut(name, true)
		how(r.disks[name])
	}
	r.Stop(names...)
	for _, name := range names {
		r.Cut(name, false)
	}
}

// revive starts whatever is not running.
func (r *replicas) revive() {
	for _, name := range r.names {
		if r.disks[name].PowerCutAfter(0); !r.disks[name].Running() || r.Groups[name] == nil {
			r.kill((*Disk).Crash, name)
			r.Start(name)
		}
	}
}

// fault does one kind of harm, to the leader as often as not, and ends it.
func (r *replicas) fault() {
	name := r.names[r.random.IntN(len(r.names))]
	if leader, _ := r.Leading(); leader != "" && r.random.IntN(2) == 0 {
		name = leader
	}
	d, kind := r.disks[name], r.random.IntN(15)
	r.t.Logf("%v: fault %d on %s", time.Now().Format(time.StampMilli), kind, name)
	during := func(set func(bool)) {
		set(true)
		r.work(4 * time.Second)
		set(false)
	}
	// A majority must keep what it has, so these faults begin and end with every replica whole.
	losing := func(how func(*Disk)) {
		r.Settle()
		r.work(200 * time.Millisecond)
		r.kill(how, name)
		r.work(time.Second)
		r.revive()
		r.work(time.Second)
		r.Publish(1, 10)
		r.Settle()
	}
	switch kind {
	case 0:
		r.kill((*Disk).PowerCut, r.names...)
	case 1:
		for _, each := range r.names {
			r.disks[each].PowerCutAfter(1 + r.random.IntN(40))
		}
	case 2:
		r.kill((*Disk).Crash, name)
	case 3:
		r.kill((*Disk).Crash, name)
		r.work(2 * time.Second)
		d.PowerCutAfter(1 + r.random.IntN(60))
		_ = r.TryStart(name) // the power may fail while it starts
	case 4:
		during(func(on bool) { r.Cut(name, on) })
	case 5:
		during(d.Pause)
	case 6:
		during(d.Fill)
	case 7:
		during(d.FailSyncs)
		r.kill((*Disk).PowerCut, name)
	case 8:
		if g := r.Groups[name]; g != nil {
			_ = g.HandOver(context.Background(), "") // it may not be the leader
		}
	case 9:
		r.Stop(name)
	case 10:
		losing((*Disk).Wipe)
	case 11:
		losing(func(d *Disk) {
			if d.Crash(); r.random.IntN(3) == 0 {
				d.Rot()
			} else if files := d.Files([]string{".log", ".wal"}[r.random.IntN(2)]); len(files) > 0 {
				d.Damage(files[r.random.IntN(len(files))], Harm(r.random.IntN(int(Delete)+1)))
			}
		})
		r.CheckAll()
	case 12:
		r.Settle()
		old := d.Copy()
		r.work(time.Second)
		losing(func(d *Disk) { d.Restore(old) })
	default:
		// The next fault may strike while this change is under way.
		r.Settle()
		var members []string
		for _, i := range r.random.Perm(len(r.names))[:max(3, len(r.names)-2*r.random.IntN(2))] {
			members = append(members, r.names[i])
		}
		slices.Sort(members)
		r.SetMembers(members...)
	}
	r.work(1500 * time.Millisecond)
	r.revive()
}

func runReplicas(t *testing.T, seeds int) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			withReplicas(t, seed, 3, 3+2*int(seed%2), 0, func(r *replicas) {
				for range 10 {
					r.work(time.Second)
					r.fault()
				}
				r.Publish(1, 10)
				r.CheckAll()
			})
		})
	}
}

func TestReplicasLoseNothingThatWasConfirmed(t *testing.T) { runReplicas(t, 4) }

func TestSoakReplicas(t *testing.T) {
	if os.Getenv("FERRY_SOAK") == "" {
		t.Skip("set FERRY_SOAK=1")
	}
	runReplicas(t, 300)
}

// churn fills the disks with messages of mixed sizes, and keeps compaction busy by removing some from the middle.
func (r *replicas) churn(st *store.Store, waiter *store.RoomWaiter) {
	size := int64(1 + r.random.IntN(4000))
	if r.random.IntN(40) == 0 {
		size = 60_000
	}
	st.Update(func(tx *store.Tx) {
		list := tx.List("churn")
		if st.HasRoom() && tx.Admit(store.Write{Bytes: size, BodyBytes: size}, waiter) {
			tx.Append(list, store.Entry{Key: list.Last() + 1, Body: tx.Write(make([]byte, size))})
		} else if e, ok := tx.Next(list, r.random.Uint64N(list.Last()+1)); ok && r.random.IntN(2) == 0 {
			tx.Remove(list, e.Key)
		}
	})
}

func TestReplicasThatFillTogetherKeepTheirLeaderAndCanDrain(t *testing.T) {
	for seed := range uint64(2) {
		withReplicas(t, seed, 3, 3, 2<<20, func(r *replicas) {
			for range 2 {
				leader, st := r.Leader()
				waiter, wasFull := &store.RoomWaiter{Wake: func(*store.Tx) {}}, false
				for range 4000 {
					r.churn(st, waiter)
					wasFull = wasFull || st.Health().Full
					time.Sleep(time.Millisecond)
				}
				if err := st.Health().Err; err != nil || !wasFull {
					r.t.Fatalf("full: %v; error: %v", wasFull, err)
				}
				r.kill((*Disk).PowerCut, leader)
				r.Publish(1, 10)
				r.revive()
				r.Await("the replica is back", func() bool { return r.Groups[leader].Status().Problem == "" })
			}
			_, st := r.Leader()
			st.Update(func(tx *store.Tx) { tx.Drop(tx.List("churn")) })
			r.CheckAll()
			for name, d := range r.disks {
				r.Await(name+" has drained", func() bool { return d.UsedBytes() < 500_000 })
				if d.PeakBytes() >= 2<<20 {
					r.t.Errorf("%s ran out of space", name)
				}
			}
		})
	}
}

// followers returns the replicas that do not lead.
func (r *replicas) followers() []string {
	leader, _ := r.Leader()
	return slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return name == leader })
}

func TestAReplicaWithNoRoomForEntriesStillVotes(t *testing.T) {
	withReplicas(t, 0, 3, 3, 0, func(r *replicas) {
		leader, st := r.Leader()
		full, other := r.followers()[0], r.followers()[1]
		r.disks[full].Fill(true)
		<-r.Send(st, 1, 100_000)
		r.Await("the entry has found no room", func() bool {
			return slices.ContainsFunc(r.Groups[leader].Status().Replicas, func(s replica.ReplicaStatus) bool { return s.Problem != "" })
		})
		r.kill((*Disk).PowerCut, leader)
		r.Await("the other is elected", func() bool {
			return slices.ContainsFunc(r.Groups[other].Status().Replicas, func(s replica.ReplicaStatus) bool {
				return s.Name == other && s.Role == replica.Leader
			})
		})
		r.kill((*Disk).PowerCut, full)
		r.disks[full].Fill(false)
		r.revive()
		r.CheckAll()
	})
}

func TestAFollowerThatCannotCatchUpForLackOfRoomCopiesTheDrainedLog(t *testing.T) {
	withReplicas(t, 0, 3, 3, 8<<20, func(r *replicas) {
		for range 30 {
			r.Publish(10, 10_000)
		}
		r.Settle()
		_, st := r.Leader()
		full := r.disks[r.followers()[0]]
		full.Crowd(true)
		<-r.Send(st, 1, 1_000_000)
		r.Trim(st, 0)
		r.Await("the follower has drained", func() bool { return full.UsedBytes() < 1_000_000 })
		full.Crowd(false) // what it has left is within its reserve, so it could not lead
		r.CheckAll()
	})
}

func TestASiteCanLoseAnotherReplicaAsSoonAsAWipedOneVotes(t *testing.T) {
	for ticks := range 4 {
		withReplicas(t, 0, 3, 3, 0, func(r *replicas) {
			leader, _ := r.Leader()
			wiped, other := r.followers()[0], r.followers()[1]
			isA := func(role replica.Role) func() bool {
				return func() bool {
					return slices.ContainsFunc(r.Groups[leader].Status().Replicas, func(s replica.ReplicaStatus) bool { return s.Name == wiped && s.Role == role })
				}
			}
			r.kill((*Disk).Wipe, wiped)
			r.Await("it is missed", isA(replica.Unreachable))
			time.Sleep(time.Duration(ticks) * 50 * time.Millisecond) // the status is renewed at every fourth tick
			r.revive()
			r.Await("it votes", isA(replica.Follower))
			r.Cut(other, true)
			r.Publish(1, 10)
		})
	}
}
