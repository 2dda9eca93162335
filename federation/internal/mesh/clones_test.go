package mesh

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func (f *fleet) reportsAnywhere(code string) bool {
	for host := range f.nodes {
		if f.reports(host, code) {
			return true
		}
	}
	return false
}

func (f *fleet) expectSteady(at, peer string) {
	f.Helper()
	if state := f.linkState(at, peer); !state.Up || state.Drops != 0 {
		f.Errorf("at %s: %+v", at, state)
	}
}

func TestCloneAtAnotherNeighbourIsHeldApart(t *testing.T) {
	simulate(t, describe("east@ west@ edge", "east west", "edge east", "edge west"), func(f *fleet) {
		f.start("east", "west", "edge")
		f.cut("edge", "west", true)
		f.cut("copy", "east", true)
		time.Sleep(time.Minute)
		f.stop("edge")
		f.must(os.CopyFS(filepath.Join(f.dir, "copy-data"), os.DirFS(filepath.Join(f.dir, "edge-data"))))
		f.start("edge")
		time.Sleep(time.Minute)
		f.launch("copy", "edge", Config{})
		time.Sleep(10 * time.Minute)
		f.expectSteady("edge", "east")
		if f.link("west", "edge") != nil || !f.reports("west", SiteCloned) || !f.reports("copy", SiteCloned) {
			f.Errorf("%+v", f.nodes["west"].Status())
		}
		f.crash("edge")
		f.within(20*time.Second, "the copy takes over", func() bool { return f.link("copy", "west") != nil })
		f.within(3*time.Minute, "the problem clears", func() bool { return !f.reportsAnywhere(SiteCloned) })
	})
}

func TestClonedRelaysNeitherEvictNorOutbidEachOther(t *testing.T) {
	source := describe("hub@ core@ a b", "hub core", "a hub", "b hub", "a core", "b core")
	simulate(t, source, func(f *fleet) {
		f.cut("b", "hub", true)
		f.cut("a", "copy", true)
		f.start("hub", "core", "a", "b")
		time.Sleep(time.Minute)
		f.launch("copy", "hub", Config{Advertise: "copy:1"})
		b := f.nodes["b"]
		b.mu.Lock()
		b.watchAddressLocked("hub", func() { b.directory.Learn(b.Mesh.versions.Latest().Topology, "hub", "copy:1") })
		b.mu.Unlock()
		f.within(time.Minute, "the copy finds a neighbour", func() bool { return f.link("b", "hub") != nil })
		f.within(time.Minute, "that neighbour lets it go", func() bool { return f.link("b", "hub") == nil })
		before := f.sequenceOf("core", "hub")
		time.Sleep(5 * time.Minute)
		f.expectSteady("a", "hub")
		f.expectSteady("core", "hub")
		if made := f.sequenceOf("core", "hub") - before; made > 3 || f.link("b", "hub") != nil || !f.reports("copy", SiteCloned) || !f.reports("b", SiteCloned) {
			f.Errorf("%d records were made; %+v", made, f.nodes["b"].Status())
		}
		f.stop("copy")
		f.within(3*time.Minute, "the problem clears", func() bool { return !f.reportsAnywhere(SiteCloned) })
	})
}

func (f *fleet) sequenceOf(at, origin string) uint64 {
	n := f.nodes[at]
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.table.Records()[origin].Stamp.Sequence
}

func TestQuickRestartIsNoClone(t *testing.T) {
	simulate(t, describe("east@ west@ edge", "east west", "edge east", "edge west metered=true"), func(f *fleet) {
		f.start("east", "west", "edge")
		f.settle()
		host := "edge"
		for round, next := range []string{"edge", "edge", "moved", "edge", "moved", "edge"} {
			// Every other time, one neighbour is left believing in the last start.
			f.cut(next, "west", round%2 == 1)
			f.crash(host)
			host = next
			f.launch(host, "edge", Config{})
			f.within(3*time.Second, "the link returns", func() bool { return f.link(host, "east") != nil })
			for range 10 * round {
				if time.Sleep(time.Second); f.reportsAnywhere(SiteCloned) {
					f.Fatalf("a clone is reported in round %d", round)
				}
			}
			f.expectSteady(host, "east")
		}
	})
}
