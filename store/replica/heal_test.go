package replica_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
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
		s.Stop(copied)
		revert := s.snapshot(copied)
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
		revert()
		s.Cut(witness, false)
		s.Start(copied)
		s.noLeaderFor(20 * time.Second)
		s.Cut(leader, false)
		s.Start(leader)
		s.CheckAll()
	})
}

func TestACopyFromBeforeTheGroupFormedCastsNoVote(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.Start("b")
		time.Sleep(time.Second)
		revert := s.snapshot("b")
		s.Start("a", "c")
		s.fill()
		s.Settle()
		time.Sleep(time.Second)
		s.Cut("c", true)
		s.fill()
		s.Cut("a", true)
		revert()
		s.Cut("c", false)
		s.Start("b")
		s.Stop("a")
		s.noLeaderFor(20 * time.Second)
		s.Cut("a", false)
		s.Start("a")
		s.CheckAll()
	})
}

func TestAnOldCopyOfALoneVoterLeavesNoMark(t *testing.T) {
	for name, cut := range map[string]time.Duration{"briefly cut off": 200 * time.Millisecond, "long cut off": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inSite(t, func(t *testing.T, s *site) {
				s.fillPlain("a")
				s.force("a")
				s.Start("a")
				s.fill()
				time.Sleep(time.Second)
				revert := s.snapshot("a")
				s.fill()
				s.Start("b", "c")
				s.CheckAll()
				revert()
				s.Cut("a", true)
				s.Start("a")
				time.Sleep(cut)
				if cut < time.Second && s.Groups["a"].Status().Leader == "a" {
					t.Error("it leads before the others could be heard")
				}
				s.Cut("a", false)
				s.CheckAll()
				s.verifyAll()
				if len(s.files("a", "*.log.before-*")) == 0 {
					t.Error("it has kept records that the group never had")
				}
			})
		})
	}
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

func TestADamagedReplicaThatStartsFirstWaitsForTheOthers(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		s.must(os.Remove(s.files("a", "*.log")[1]))
		s.Start("a")
		time.Sleep(2 * time.Minute)
		s.Start("b", "c")
		s.CheckAll()
	})
}

func TestAReplicaThatCannotWriteARepairCopiesEverything(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.Stop("a")
		s.must(os.Remove(s.files("a", "*.log")[1]))
		var cleared atomic.Bool
		s.machines["a"].fault = func(operation, name string) error {
			if operation == "remove" && strings.HasSuffix(name, "01.log") {
				cleared.Store(true)
			} else if operation == "write" && strings.HasSuffix(name, "02.log") && !cleared.Load() {
				return syscall.EIO
			}
			return nil
		}
		s.Start("a")
		s.CheckAll()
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
