package replica_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

func (s *site) openPlain(name string) *store.Store {
	st, err := store.Open(s.options(name))
	s.must(err)
	return st
}

func (s *site) fillPlain(name string) {
	st := s.openPlain(name)
	for range 20 {
		<-s.Send(st, 10, 1000)
	}
	s.must(st.Close())
}

func (s *site) tryForce(name string) error {
	dir, options := s.options(name)
	return replica.Force(dir, options, name)
}

func (s *site) force(name string) { s.must(s.tryForce(name)) }

func (s *site) backUp() string {
	_, st := s.Leader()
	backup := s.t.TempDir()
	s.must(st.Export(s.t.Context(), func(name string, _ int64, content io.Reader) error {
		data, err := io.ReadAll(content)
		s.must(err)
		return os.WriteFile(filepath.Join(backup, name), data, 0o600)
	}))
	return backup
}

func TestASingleSiteGrowsShrinksAndGrowsAgain(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.fillPlain("c")
		s.Start("a", "b")
		s.noLeaderFor(5 * time.Second)
		s.Start("c")
		s.fill()
		s.CheckAll()

		s.SetMembers("b")
		s.Settle()
		s.Await("a knows that it is out", func() bool { status := s.Groups["a"].Status(); return status.Settled && len(status.Members) == 1 })
		s.StopAll()
		s.must(replica.Dissolve(s.options("b")))
		s.fillPlain("b")

		// The others still have the folders of the group that has ended.
		s.SetMembers(three...)
		s.Start(three...)
		s.CheckAll()
	})
}

func TestAGrowingSiteServesBeforeTheOthersAreThere(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.fillPlain("a")
		s.force("a")
		s.Start("a", "b")
		s.fill()
		time.Sleep(5 * time.Second)
		s.wipe("b")
		s.fill()
		s.Start("b", "c")
		s.CheckAll()
	})
}

func TestAStoreOfTheFirstReleaseGrows(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		segment, err := os.ReadFile("../testdata/format1.segment")
		s.must(err)
		s.must(os.Mkdir(s.machines["b"].dir, 0o700))
		s.must(os.WriteFile(filepath.Join(s.machines["b"].dir, "0000000001.log"), segment, 0o600))
		s.Start(three...)
		s.Publish(1, 10)
		s.CheckAll()
		_, st := s.Leader()
		st.Update(func(tx *store.Tx) {
			if value, _ := tx.Get("kept"); string(value) != "value" || tx.List("a").Len() != 5 || tx.List("b").Len() != 1 {
				t.Errorf("the value is %q, and the lists have %d and %d entries", value, tx.List("a").Len(), tx.List("b").Len())
			}
		})
	})
}

func TestMachinesAreReplacedAndAdded(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.Stop("c")
		s.SetMembers("a", "b", "d")
		s.Start("d")
		s.fill()
		s.CheckAll() // which leaves d leading
		s.SetMembers("a", "b", "e")
		s.Start("e")
		s.CheckAll()
		s.SetMembers("a", "b", "c", "d", "e")
		s.Start("c")
		s.CheckAll()
		s.Stop("a", "e")
		s.fill()
	})
}

func TestForceRecoversFromALostMajority(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		leader, survivor, other := s.roles()
		s.Stop(survivor)
		s.fill()
		s.StopAll()
		s.Forgive(200)
		s.force(survivor)
		s.Start(survivor)
		s.Publish(3, 55)
		s.Start(leader, other)
		s.CheckAll()
		if len(s.files(leader, "*.log.before-*")) == 0 {
			t.Error("what only the old majority had was not kept")
		}
	})
}

func TestABackupOfTheLeaderRestores(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		backup := s.backUp()
		for _, name := range three {
			s.wipe(name)
		}
		s.machines["c"].dir = backup
		s.Start(three...)
		s.CheckAll()
	})
}

func TestTheLatestRecoveryWins(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		backup := s.backUp()
		for _, name := range three {
			s.fill()
			s.StopAll()
			time.Sleep(time.Minute)
			s.wipe(name)
			s.must(os.CopyFS(s.machines[name].dir, os.DirFS(backup)))
			s.Forgive(200)
			s.force(name)
			s.Start(three...)
			s.CheckAll()
			_, st := s.Leader()
			st.Update(func(tx *store.Tx) {
				if count := tx.List("queue").Len(); count != 200 {
					t.Errorf("the site has %d messages, and the backup in %s had 200", count, name)
				}
			})
		}
	})
}

func TestAnInterruptedRecoveryMustBeRunAgain(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		old, st := s.Leader()
		s.Cut(old, true)
		s.Send(st, 5, 1000) // the old group never commits these
		time.Sleep(5 * time.Second)
		s.StopAll()
		s.Cut(old, false)
		var extended atomic.Bool
		s.machines[old].fault = func(_, name string) error {
			if strings.HasSuffix(name, ".log") {
				extended.Store(true)
			} else if extended.Load() && strings.HasSuffix(name, ".wal") {
				return syscall.EIO
			}
			return nil
		}
		if s.tryForce(old) == nil {
			t.Fatal("the recovery was not interrupted")
		}
		s.machines[old].fault = nil
		if err := s.TryStart(old); err == nil || !strings.Contains(err.Error(), "ferry recover") {
			t.Fatalf("starting in the old group gave %v", err)
		}
		s.force(old)
		s.Forgive(205)
		s.Start(three...)
		s.CheckAll()
	})
}

func TestAReplicaWithoutSegmentsCannotBeRecovered(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.StopAll()
		for _, path := range s.files("a", "0*") {
			s.must(os.Remove(path))
		}
		if s.tryForce("a") == nil || replica.Dissolve(s.options("a")) == nil {
			t.Fatal("an empty store has become the site's")
		}
		s.Start(three...)
		s.CheckAll()
	})
}

func TestAShrinkThatIsInterruptedGoesOn(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		s.SetMembers("b")
		s.Settle()
		s.StopAll()
		s.machines["b"].fault = func(operation, name string) error {
			if operation == "remove" && name == "raft-1.wal" {
				return syscall.EIO
			}
			return nil
		}
		if replica.Dissolve(s.options("b")) == nil {
			t.Fatal("it was not interrupted")
		}
		s.machines["b"].fault = nil
		s.Start("b")
		s.CheckAll()
	})
}
