package replica_test

import (
	"io"
	"os"
	"path/filepath"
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

func (s *site) found(name string, how func(string, store.Options, string) error) {
	dir, options := s.options(name)
	s.must(how(dir, options, name))
}

func TestASingleSiteGrowsShrinksAndGrowsAgain(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.fillPlain("c")
		s.Start("a", "b")
		s.noLeaderFor(5 * time.Second)
		s.found("c", replica.Found)
		s.Start("c")
		s.fill()
		s.CheckAll()

		s.SetMembers("b")
		s.Settle()
		s.Await("a knows that it is out", func() bool { status := s.Groups["a"].Status(); return status.Settled && len(status.Members) == 1 })
		s.StopAll()
		s.must(replica.Dissolve(s.options("b")))
		s.fillPlain("b")

		s.found("b", replica.Found)
		s.SetMembers(three...)
		s.Start(three...)
		s.CheckAll()
	})
}

func TestAGrowingSiteServesBeforeTheOthersAreThere(t *testing.T) {
	inSite(t, func(t *testing.T, s *site) {
		s.fillPlain("a")
		s.found("a", replica.Found)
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
		s.found(survivor, replica.Force)
		s.Start(survivor)
		s.Publish(3, 55)
		s.Start(leader, other)
		s.CheckAll()
		if len(s.files(leader, "*.log.before-2")) == 0 {
			t.Error("what only the old majority had was not kept")
		}
	})
}

func TestABackupOfTheLeaderRestores(t *testing.T) {
	inRunningSite(t, func(t *testing.T, s *site) {
		_, st := s.Leader()
		backup := t.TempDir()
		s.must(st.Export(t.Context(), func(name string, _ int64, content io.Reader) error {
			data, err := io.ReadAll(content)
			s.must(err)
			return os.WriteFile(filepath.Join(backup, name), data, 0o600)
		}))
		for _, name := range three {
			s.wipe(name)
		}
		s.machines["c"].dir = backup
		s.Start(three...)
		s.CheckAll()
	})
}
