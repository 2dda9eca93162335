package replica_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica/replicatest"
)

func TestAReplicaThatWasAwayCatchesUp(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		for _, keep := range []uint64{1000, 5} { // with 5, the leader frees what it would need
			_, away, _ := s.roles()
			s.Stop(away)
			s.fill()
			_, st := s.Leader()
			s.Trim(st, keep)
			time.Sleep(5 * time.Second)
			s.Start(away)
			s.fill()
			s.CheckAll()
		}
	})
}

func TestEachReplicaInTurnIsWiped(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		for _, name := range three {
			s.wipe(name)
			s.Start(name)
			s.fill()
			s.Settle()
		}
		s.CheckAll()
	})
}

func TestWipedReplicasFormNoGroupAndCastNoVote(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		s.wipe("a")
		s.wipe("b")
		s.Start("a", "b")
		s.noLeaderFor(10 * time.Second)
		s.Start("c")
		s.noLeaderFor(10 * time.Second)
	})
}

func TestAnOldCopyOfAReplicaCastsNoVote(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		leader, copied, witness := s.roles()
		old := filepath.Join(t.TempDir(), "old")
		s.Stop(copied)
		s.must(os.CopyFS(old, os.DirFS(s.machines[copied].dir)))
		s.Start(copied)
		s.fill()
		s.Settle()
		time.Sleep(time.Second)
		// Only the leader and the copied replica get these.
		s.Cut(witness, true)
		s.fill()
		s.Cut(leader, true)
		s.wipe(copied)
		s.Stop(leader)
		s.machines[copied].dir = old
		s.Cut(witness, false)
		s.Start(copied)
		s.noLeaderFor(20 * time.Second)
		s.Cut(leader, false)
		s.Start(leader)
		s.CheckAll()
	})
}

// harm changes a message's body in a replica's segments.
func (s *site) harm(name string, number uint64) {
	for _, path := range s.files(name, "*.log") {
		data, err := os.ReadFile(path)
		s.must(err)
		if at := bytes.Index(data, replicatest.Body(number, 100)); at >= 0 {
			data[at] ^= 1
			s.must(os.WriteFile(path, data, 0o600))
			return
		}
	}
	s.t.Fatalf("%s lacks message %d", name, number)
}

func (s *site) verifyAll() {
	s.StopAll()
	for _, name := range three {
		if report, err := store.Verify(s.machines[name].dir); err != nil || len(report.Damage)+len(report.Damaged) > 0 {
			s.t.Errorf("%s has %+v, %v", name, report, err)
		}
	}
}

func TestReplicasThatAreAllDamagedRepairEachOther(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		for i, name := range three {
			s.harm(name, uint64(5+10*i))
			s.harm(name, uint64(195-10*i))
			s.must(os.Remove(s.files(name, "*.log")[1+i]))
		}
		s.Start(three...)
		s.CheckAll()
		s.verifyAll()
	})
}

func TestAFollowerFindsAndRepairsDamageThatNobodyReads(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.Tick = time.Second // an hour of heartbeats takes a while
		s.Start(three...)
		s.fill()
		s.Settle()
		time.Sleep(time.Second)
		_, follower, _ := s.roles()
		s.harm(follower, 50)
		time.Sleep(time.Hour + 10*time.Minute)
		s.verifyAll()
	})
}

func TestCompactionDoesNotSpreadDamage(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		s.Start(three...)
		s.Settle()
		leader, st := s.Leader()
		s.harm(leader, 1)
		st.Update(func(tx *store.Tx) {
			garbage := tx.List("garbage")
			for key := range uint64(500) {
				tx.Append(garbage, store.Entry{Key: key + 1, Body: tx.Write(make([]byte, 1000))})
			}
			tx.Drop(garbage)
		})
		for _, name := range three {
			s.Await("the first segment is freed", func() bool { return len(s.files(name, "0000000001.log")) == 0 })
		}
		s.CheckAll()
		s.verifyAll()
	})
}

func TestDamageThatNobodyCanRepairCostsOnlyItsMessage(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		s.wipe("c")
		s.harm("a", 5)
		s.harm("b", 5)
		s.Start(three...)
		s.Settle()
		s.Await("the loss is reported", func() (reported bool) {
			_, st := s.Leader()
			st.Update(func(tx *store.Tx) {
				list := tx.List(replicatest.List)
				for e, ok := tx.Next(list, 0); ok; e, ok = tx.Next(list, e.Key) {
					if _, err := tx.Read(e.Body); errors.Is(err, store.ErrDamaged) != (e.Key == 5) && st.Health().Err == nil {
						t.Errorf("reading message %d gave %v", e.Key, err)
					}
				}
				reported = len(tx.Damage()) == 1 && list.Len() == 200
			})
			return reported
		})
	})
}

func TestAReplicaWithADamagedRaftLogJoinsAgain(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.Stop("b")
		for _, path := range s.files("b", "*.wal") {
			data, err := os.ReadFile(path)
			s.must(err)
			data[40] ^= 1
			s.must(os.WriteFile(path, data, 0o600))
		}
		s.Start("b")
		s.fill()
		s.CheckAll()
	})
}
