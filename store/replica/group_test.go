package replica_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

func TestEveryReplicaHasEveryMessageAcrossRestarts(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.CheckAll()
		s.StopAll()
		dir, options := s.options("a")
		if _, err := store.Open(dir, options); !errors.Is(err, store.ErrReplica) || !replica.Exists(dir, options) {
			t.Fatalf("opening a replica's folder as a plain store gave %v", err)
		}
		s.Start(three...)
		s.fill()
		s.CheckAll()
	})
}

func TestALeaderThatIsCutOffConfirmsNothingAndIsReplaced(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		old, st := s.Leader()
		s.Cut(old, true)
		lost := s.Send(st, 5, 77)
		st.Update(func(tx *store.Tx) {
			tx.AfterSync(func(*store.Tx) { t.Error("a callback without a record ran in a minority") })
		})
		s.fill()
		time.Sleep(3 * time.Second)
		select {
		case <-lost:
			t.Fatal("a minority confirmed")
		default:
		}
		if err := st.Health().Err; !errors.Is(err, store.ErrDeposed) {
			t.Fatalf("the old leader's store has the error %v", err)
		}
		if status := s.Groups[old].Status(); status.Leader != "" || !strings.HasPrefix(status.Problem, "no majority: 1 of 3") {
			t.Fatalf("the minority's status is %+v", status)
		}
		s.Cut(old, false)
		s.CheckAll()
	})
}

func TestClosingHandsOverWithoutAnElectionTimeout(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		for range 3 {
			old, _ := s.Leader()
			began := time.Now()
			s.Stop(old)
			s.Publish(1, 10)
			if took := time.Since(began); took >= 500*time.Millisecond {
				t.Fatalf("the hand-over took %v of virtual time", took)
			}
			s.Start(old)
			s.Settle()
		}
		_, follower, _ := s.roles()
		if err := s.Groups[follower].HandOver(context.Background(), ""); !errors.Is(err, replica.ErrNotLeader) {
			t.Fatalf("a follower's hand-over gave %v", err)
		}
	})
}

func TestALargeRecordTravelsInFragments(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		_, away, _ := s.roles()
		s.Stop(away)
		s.Publish(1, 10<<20)
		s.Start(away)
		s.CheckAll()
		for _, name := range three {
			for _, path := range s.files(name, "*.wal") {
				if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 {
					t.Errorf("%s still has the record's room: %v", path, err)
				}
			}
		}
	})
}

func TestARecordThatItsLeaderLeftHalfSentIsDropped(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		old, st := s.Leader()
		for _, m := range s.machines {
			m.syncDelay.Store(int64(100 * time.Millisecond))
		}
		s.Send(st, 1, 20<<20)
		time.Sleep(50 * time.Millisecond)
		s.Cut(old, true)
		for _, m := range s.machines {
			m.syncDelay.Store(0)
		}
		s.fill()
		s.Cut(old, false)
		s.StopAll()
		s.Start(three...)
		s.CheckAll()
	})
}

func TestFollowersFreeWhatTheLeaderHasCompacted(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		_, st := s.Leader()
		s.Trim(st, 3)
		for _, name := range three {
			s.Await(name+" has freed its segments", func() bool { return len(s.files(name, "*.log")) <= 2 })
		}
		s.CheckAll()
	})
}

func TestAReplicaThatGetsTheLastRecordLateKeepsItsAge(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		leader, st := s.Leader()
		late := three[(slices.Index(three, leader)+1)%len(three)]
		s.Stop(late)
		s.Publish(1, 10)
		time.Sleep(2 * time.Minute)
		s.Start(late)
		s.Settle()
		var before time.Duration
		st.Update(func(tx *store.Tx) { before = tx.Now() })
		s.Await("it leads", func() bool { return s.Groups[leader].HandOver(context.Background(), late) == nil })
		_, st = s.Leader()
		st.Update(func(tx *store.Tx) {
			if tx.Now() < before-time.Second {
				t.Errorf("the age went from %v to %v", before, tx.Now())
			}
		})
	})
}

func TestSkewBetweenMachinesDoesNotAgeMessages(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.machines["b"].skew, s.machines["c"].skew = 100*time.Hour, -100*time.Hour
		s.Start(three...)
		s.Publish(1, 10)
		began := time.Now()
		checkAge := func(name string, st *store.Store) {
			st.Update(func(tx *store.Tx) {
				if off := (tx.Now() - time.Since(began)).Abs(); off > time.Second {
					t.Errorf("on %s the age is %v after %v", name, tx.Now(), time.Since(began))
				}
			})
		}
		check := func() {
			for _, name := range []string{"c", "b", "a"} {
				s.Settle()
				leader, _ := s.Leader()
				s.must(s.Groups[leader].HandOver(context.Background(), name))
				time.Sleep(5 * time.Second)
				_, st := s.Leader()
				checkAge(name, st)
			}
		}
		check()
		s.StopAll()
		time.Sleep(time.Hour)
		s.Start(three...)
		check()
		s.Stop("b") // a follower, whose last record has the wall clock of a
		s.must(replica.Dissolve(s.options("b")))
		st := s.openPlain("b")
		checkAge("b alone", st)
		s.must(st.Close())
	})
}

func TestATroubledDiskMovesTheLeadership(t *testing.T) {
	for name, harm := range map[string]func(*machine, int64){
		"hung": func(m *machine, on int64) { m.syncDelay.Store(on * int64(time.Hour)) },
		"full": func(m *machine, on int64) { m.freeBytes.Store(on * 1000) },
	} {
		t.Run(name, func(t *testing.T) {
			inRunningSite(t, func(t *testing.T, s *site) {
				old, st := s.Leader()
				harm(s.machines[old], 1)
				defer harm(s.machines[old], 0)
				s.Send(st, 1, 10)
				s.Await("another leads", func() bool {
					name, _ := s.Leading()
					return name != "" && name != old
				})
				s.fill()
				harm(s.machines[old], 0)
				s.CheckAll()
			})
		})
	}
}

func TestTheLeaderIsFullWhileTheQuorumIs(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		_, first, second := s.roles()
		_, st := s.Leader()
		s.machines[first].freeBytes.Store(1000)
		s.fill()
		time.Sleep(3 * time.Second)
		if !st.HasRoom() {
			t.Fatal("one full follower stops the site")
		}
		s.machines[second].freeBytes.Store(1000)
		s.Publish(1, 10)
		s.Await("the leader is full", func() bool { return st.Health().Full })
		s.machines[first].freeBytes.Store(0)
		s.must(st.WaitRoom(t.Context()))
	})
}

func TestASlowFollowerSlowsNobody(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		leader, slow, _ := s.roles()
		_, st := s.Leader()
		s.machines[slow].syncDelay.Store(int64(time.Hour))
		defer s.machines[slow].syncDelay.Store(0)
		began := time.Now()
		for range 200 {
			<-s.Send(st, 10, 1000)
		}
		if time.Since(began) != 0 {
			t.Fatalf("confirms waited %v of virtual time", time.Since(began))
		}
		time.Sleep(time.Second)
		for _, r := range s.Groups[leader].Status().Replicas {
			if (r.LagBytes > 1_000_000) != (r.Name == slow) {
				t.Errorf("%s lags by %d bytes", r.Name, r.LagBytes)
			}
		}
		s.machines[slow].syncDelay.Store(0)
		s.CheckAll()
	})
}

func TestGetShowsNothingThatIsNotCommitted(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		leader, st := s.Leader()
		s.Cut(leader, true)
		st.Update(func(tx *store.Tx) { tx.Put("lost", []byte("value")) })
		for range 300 {
			if _, found := s.Groups[leader].Get("lost"); found {
				t.Fatal("it shows a value that no majority has")
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func TestAReadThatHangsWithoutTheLockMovesTheLeadership(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		s.Start(three...)
		s.Settle()
		old, st := s.Leader()
		delay := &s.machines[old].readDelay
		defer delay.Store(0)
		time.Sleep(5500 * time.Millisecond) // so that nothing else waits for the lock during the slow read
		st.Update(func(tx *store.Tx) {
			first, _ := tx.Next(tx.List("queue"), 0)
			later, _ := tx.Next(tx.List("queue"), 100)
			delay.Store(int64(5 * time.Millisecond))
			_, err := tx.Read(first.Body)
			if delay.Store(int64(time.Hour)); err != nil || !tx.Slow(later.Body) {
				t.Errorf("the disk does not count as slow: %v", err)
			}
			tx.AfterLoad(later.Body, func(*store.Tx) {})
		})
		s.Await("another leads", func() bool {
			name, _ := s.Leading()
			return name != "" && name != old
		})
		delay.Store(0)
		s.CheckAll()
	})
}
