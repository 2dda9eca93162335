package mesh

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/store"
)

// byGossip is the time that these tests allow. It is far below repairAfter, so they fail without Serf.
const byGossip = 10 * time.Second

func (f *fleet) clientAddresses(at, of string) string {
	all := f.nodes[at].AllMetadata()
	if i := slices.IndexFunc(all, func(m NodeMetadata) bool { return m.Site == of }); i >= 0 {
		return all[i].Text
	}
	return ""
}

func (f *fleet) digest(at string) uint64 {
	n := f.nodes[at]
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.directory.Digest()
}

func (f *fleet) directoriesAgree() bool {
	digests := map[uint64]bool{}
	for host := range f.nodes {
		digests[f.digest(host)] = true
	}
	return len(digests) == 1
}

var lineOfFive = describe("a x@ y@ z@ b", "a x", "x y", "y z", "z b")

func (f *fleet) startLine() {
	f.Helper()
	f.start("a", "x", "y", "z", "b")
	f.within(byGossip, "every site has every record", f.directoriesAgree)
	time.Sleep(2 * repairAfter)
}

func TestGossipSpreadsLinkAndClientAddresses(t *testing.T) {
	simulate(t, lineOfFive, func(f *fleet) {
		f.startLine()
		// The second is too large for a Serf event.
		for _, urls := range []string{"amqp://b.example:5672", strings.Repeat("x", 1000), ""} {
			f.nodes["b"].SetMetadata(urls)
			f.within(byGossip, "a hears of b's client addresses", func() bool { return f.clientAddresses("a", "b") == urls })
		}
		f.stop("b")
		f.launch("b", "b", Config{Advertise: "harbour:1"})
		f.within(byGossip, "a hears of b's move", func() bool { return f.site("a", "b").Address == "harbour:1" })
	})
}

func TestGossipSpreadsWhatAHealBrings(t *testing.T) {
	simulate(t, lineOfFive, func(f *fleet) {
		f.startLine()
		f.cut("x", "y", true)
		// One side's event clock runs far ahead of the other's.
		for i := range 100 {
			f.nodes["a"].SetMetadata(fmt.Sprint("west-", i))
			time.Sleep(2 * time.Second)
		}
		f.nodes["b"].SetMetadata("east")
		time.Sleep(2 * repairAfter)
		f.stop("b")
		f.cut("x", "y", false)
		f.within(byGossip, "both sides have both", func() bool { return f.clientAddresses("a", "b") == "east" && f.clientAddresses("z", "a") == "west-99" })
		f.nodes["z"].SetMetadata("later")
		f.within(byGossip, "the side that was behind is heard", func() bool { return f.clientAddresses("a", "z") == "later" })
	})
}

func TestGossipReachesTheFewSitesThatAreUp(t *testing.T) {
	source := describe("hub@ shop-{001..099}", "hub *")
	if testing.Short() {
		source = describe("hub@ shop-{001..019}", "hub *")
	}
	simulate(t, source, func(f *fleet) {
		sites := f.parse(source).Sites()
		for _, site := range sites {
			f.start(site.Name)
		}
		f.within(byGossip, "every site has every record", f.directoriesAgree)
		for _, site := range sites[10:] {
			f.crash(site.Name)
		}
		time.Sleep(2 * repairAfter)
		f.nodes["shop-001"].SetMetadata("news")
		f.within(byGossip, "the ten have the news", func() bool { return f.clientAddresses("shop-009", "shop-001") == "news" && f.directoriesAgree() })
	})
}

func TestGossipLetsNoOldAddressWinAfterRestarts(t *testing.T) {
	simulate(t, lineOfFive, func(f *fleet) {
		f.startLine()
		for move := range 3 {
			f.stop("b")
			f.launch("b", "b", Config{Advertise: fmt.Sprintf("old-%d:1", move)})
			f.settle()
		}
		// Only a remembers the old address, and the wiped site's clock is back at 1970.
		f.stop("a")
		for _, site := range []string{"x", "y", "z", "b"} {
			f.crash(site)
			f.wipe(site)
		}
		f.start("x", "y", "z")
		f.launch("b", "b", Config{Advertise: "new:1", Clock: func() time.Time { return time.Unix(0, 0) }})
		f.settle()
		f.start("a")
		f.within(byGossip, "the new address wins", func() bool { return f.site("a", "b").Address == "new:1" && f.directoriesAgree() })
		for _, at := range []string{"x", "y", "z"} {
			if address := f.site(at, "b").Address; address != "new:1" {
				f.Errorf("%s has b at %s", at, address)
			}
		}
	})
}

func TestGossipCarriesOnBeyondAMeteredLink(t *testing.T) {
	simulate(t, describe("a x@ y@ z@ b", "a x", "x y metered=true", "y z", "z b"), func(f *fleet) {
		f.startLine()
		f.nodes["a"].SetMetadata("news")
		f.within(byGossip, "b hears", func() bool { return f.clientAddresses("b", "a") == "news" })
	})
}

func TestALostRumourIsRepaired(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		time.Sleep(2 * repairAfter)
		f.cut("hub", "edge", true)
		f.nodes["hub"].SetMetadata("news")
		time.Sleep(1500 * time.Millisecond)
		f.cut("hub", "edge", false)
		if time.Sleep(byGossip); f.clientAddresses("edge", "hub") != "" {
			f.Fatal("the rumour was not lost")
		}
		f.within(repairAfter, "the edge has the news", func() bool { return f.clientAddresses("edge", "hub") == "news" })
		f.expectNoDrops()
	})
}

func TestACutOffSiteLearnsAnAddressFromAMemberItHasNoLinkTo(t *testing.T) {
	simulate(t, describe("hub@ other@ edge", "edge hub", "hub other"), func(f *fleet) {
		f.start("other", "edge")
		f.launch("hub", "hub", Config{Advertise: "elsewhere:1"})
		f.within(time.Minute, "the edge finds the hub", f.pairUp)
	})
}

func TestALargeDirectoryCrossesASlowLink(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	source := describe("hub@ edge shop-{001..400}", "hub edge")
	simulate(t, source, func(f *fleet) {
		f.start("hub")
		f.publishAs("hub", source, strings.Repeat("x", 900))
		f.change(func() { f.bitsPerSecond, f.queue, f.delay = 9600, 3*time.Second, 300*time.Millisecond })
		f.start("edge")
		f.within(time.Minute, "the link comes up", f.pairUp)
		f.expectCrosses(f.link("hub", "edge").Data(), f.link("edge", "hub").Data(), 10_000)
		if f.directoriesAgree() {
			f.Error("messages had to wait for the whole directory")
		}
		f.within(20*time.Minute, "400 KB have crossed", f.directoriesAgree)
		if link := f.linkState("edge", "hub"); !link.Up || link.Drops != 0 {
			f.Errorf("%+v", link)
		}
	})
}

// publishAs gives a site the address record of every shop, without running them.
func (f *fleet) publishAs(at, source, metadata string) {
	n := f.nodes[at]
	for _, declared := range f.parse(source).Sites() {
		if !strings.HasPrefix(declared.Name, "shop") {
			continue
		}
		site, err := identity.LoadSite(filepath.Join(f.dir, declared.Name))
		f.must(err)
		records := membership.NewRecords(site.Name, site, nil)
		records.Publish("", metadata, time.Now())
		n.discovery.onRecords(records.Encoded([]membership.ID{records.TakeChanges()[0].ID}), "")
	}
}

func TestASiteIsNotInstalledUntilItHasJoined(t *testing.T) {
	simulate(t, describe("hub@ edge late", "hub *"), func(f *fleet) {
		expect := func(at, site, want string) {
			f.Helper()
			f.within(byGossip, fmt.Sprintf("%s is %s at %s", site, want, at), func() bool { return f.site(at, site).State == want })
		}
		// A site that only dials out, and has reached nobody, cannot tell.
		f.start("edge")
		expect("edge", "hub", Unknown)
		f.start("hub")
		expect("hub", "late", NotInstalled)
		expect("edge", "late", NotInstalled)
		f.stop("edge")
		f.start("late")
		expect("hub", "late", Alive)
		time.Sleep(time.Second)
		f.crash("late")
		f.stop("hub")
		f.start("hub")
		expect("hub", "late", Unknown)
		f.start("edge")
		expect("edge", "late", Unknown)
	})
}

func TestNotesOfAnEarlierReleaseHideNoOutage(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		s, err := store.Open(filepath.Join(f.dir, "hub-data"), store.Options{})
		f.must(err)
		s.Update(func(tx *store.Tx) {
			tx.Put(notesKey, []byte(`{"format":1,"addresses":{"edge":["moved:1"]},"cards":{"edge":"amqp://:5672"}}`))
		})
		f.must(s.Close())
		f.start("hub")
		if edge := f.site("hub", "edge"); edge.State != Unknown || edge.Address != "moved:1" || f.clientAddresses("hub", "edge") != "amqp://:5672" {
			f.Errorf("%+v", edge)
		}
	})
}
