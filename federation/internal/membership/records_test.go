package membership

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// network has real keys. Its admissions are any text that starts with a site's name and a space.
type network struct {
	topology *topology.Topology
	sites    map[string]*identity.Site
	barred   map[string]bool
}

func newNetwork(t testing.TB, names ...string) *network {
	source := "network = 'n'\n"
	for _, name := range names {
		source += fmt.Sprintf("site.%s.address = '%[1]s:1'\n", name)
	}
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		t.Fatal(problems)
	}
	n, dir := &network{parsed, map[string]*identity.Site{}, map[string]bool{}}, t.TempDir()
	_, err := identity.Init(parsed, dir)
	check(t, err)
	for _, name := range names {
		n.sites[name], err = identity.LoadSite(filepath.Join(dir, name))
		check(t, err)
	}
	return n
}

func (n *network) records(site string) *Records { return NewRecords(site, n.sites[site], n) }

func (n *network) Declared(site string) bool { return site != "retired" }

func (n *network) Admits(site string, key ed25519.PublicKey) bool {
	return n.sites[site] != nil && n.sites[site].Key().Equal(key) && !n.barred[site]
}

func (n *network) CheckAdmission(signed []byte) (string, error) {
	site, _, ok := strings.Cut(string(signed), " ")
	if !ok {
		return "", errors.New("not an admission")
	}
	return site, nil
}

func (rs *Records) own() []byte { return rs.byID[addressID(rs.self)].encoded }

func TestOnlyASiteSpeaksForItself(t *testing.T) {
	n := newNetwork(t, "a", "b", "liar")
	a := n.records("a")
	genuine := signRecord(n.sites["b"], "b", 1, "b:2", "amqp://:5672").encoded
	for what, record := range map[string][]byte{
		"under another's key":  signRecord(n.sites["liar"], "b", 9, "liar:1", "").encoded,
		"altered":              bytes.Replace(genuine, []byte("b:2"), []byte("x:2"), 1),
		"cut short":            genuine[:len(genuine)-1],
		"with a bad address":   signRecord(n.sites["b"], "b", 9, "no port", "").encoded,
		"of a retired site":    append([]byte{admissionKind}, "retired key"...),
		"that admits nobody":   append([]byte{admissionKind}, "junk"...),
		"that is far too long": append([]byte{admissionKind}, "b "+strings.Repeat("x", maxRecordBytes)...),
	} {
		if a.Add(record) == nil || len(a.TakeChanges()) > 0 {
			t.Errorf("took a record %s", what)
		}
	}
	check(t, a.Add(genuine))
	if changes := a.TakeChanges(); len(changes) != 1 || changes[0].Address != "b:2" || changes[0].Metadata != "amqp://:5672" {
		t.Errorf("got %+v", changes)
	}
}

func TestAnOldAddressNeverWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t, "a", "b")
		a, before := n.records("a"), n.records("b")
		before.Publish("old:1", "", time.Now())
		check(t, a.Add(before.own()))

		time.Sleep(time.Minute)
		wiped := n.records("b")
		wiped.Publish("new:1", "", time.Now())
		check(t, a.Add(wiped.own()))
		check(t, a.Add(before.own()))
		if got := a.byID[addressID("b")].Address; got != "new:1" {
			t.Errorf("after a wipe, the address is %s", got)
		}

		clockless := n.records("b")
		clockless.Publish("newer:1", "", time.Time{})
		check(t, clockless.Add(wiped.own()))
		clockless.Publish("newer:1", "", time.Time{})
		check(t, a.Add(clockless.own()))
		if got := a.byID[addressID("b")].Address; got != "newer:1" {
			t.Errorf("after a wipe that also reset the clock, the address is %s", got)
		}
	})
}

func TestClonesSoonStopOutbiddingEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t, "a")
		clones, signed := []*Records{n.records("a"), n.records("a")}, 0
		for turn := range 3600 {
			self, other := clones[turn%2], clones[1-turn%2]
			self.Publish(fmt.Sprint("host:", 1+turn%2), "", time.Time{})
			signed += len(self.TakeChanges())
			check(t, other.Add(self.own()))
			time.Sleep(time.Second)
		}
		if signed > 30 {
			t.Errorf("they signed %d records in an hour", signed)
		}
	})
}

func TestARevokedKeysRecordIsDroppedWhateverItsNumber(t *testing.T) {
	n := newNetwork(t, "a", "b")
	a := n.records("a")
	check(t, a.Add(signRecord(n.sites["b"], "b", math.MaxUint64, "thief:1", "").encoded))
	if a.Review() {
		t.Error("nothing was refused or dropped, and yet it would fetch")
	}
	n.barred["b"] = true
	if !a.Review() || len(a.byID) != 0 {
		t.Errorf("it holds %v", a.byID)
	}
}

func TestRecordsOutlastARestart(t *testing.T) {
	n := newNetwork(t, "a", "b")
	dir, a := t.TempDir(), n.records("a")
	a.Publish("a:2", "", time.Now())
	check(t, a.Add(signRecord(n.sites["b"], "b", 1, "", "").encoded))
	check(t, a.AddAdmission([]byte("b one")))
	check(t, a.AddAdmission([]byte("b two")))
	again := n.records("a")
	for _, use := range []func(*store.Tx){a.Save, again.Load} {
		s, err := store.Open(dir, store.Options{})
		check(t, err)
		s.Update(use)
		check(t, s.Close())
	}
	again.Publish("a:2", "", time.Now().Add(time.Hour))
	if again.Digest() != a.Digest() || len(again.Admissions("b")) != 2 || again.NeedsSaving() {
		t.Errorf("loaded %v", again.byID)
	}
}

func TestAdmissionsOfOneSiteAreBounded(t *testing.T) {
	a := newNetwork(t, "a").records("a")
	for i := range maxAdmissionsPerSite {
		check(t, a.AddAdmission(fmt.Append(nil, "b ", i)))
	}
	check(t, a.AddAdmission([]byte("b 0")))
	if a.AddAdmission([]byte("b more")) == nil || len(a.Admissions("b")) != maxAdmissionsPerSite {
		t.Errorf("it holds %d", len(a.Admissions("b")))
	}
}
