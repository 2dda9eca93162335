package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

// hashOf has the form of one of RabbitMQ's.
func hashOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
}

func withUsers(edition string) string {
	source := twoHubs + fmt.Sprintf("[[user]]\nname = 'all'\npassword_hash = [%q, %q]\n", hashOf("old"), hashOf("all"+edition))
	for _, site := range []string{"hub1", "shop1", "shop2"} {
		source += fmt.Sprintf("[[user]]\nname = 'till'\nat = %q\npassword_hash = %q\n", site, hashOf(site+edition))
	}
	return source
}

func expectReads(t *testing.T, v *Version, keys []ed25519.PrivateKey, names ...string) {
	t.Helper()
	var want []string
	for _, name := range names {
		want = append(want, hashOf(name))
	}
	if got := slices.Sorted(maps.Values(v.content.Secrets.open(keys))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the keys open %d hashes, and not those of %q", len(got), names)
	}
}

func (s *Site) allKeys() []ed25519.PrivateKey {
	return append([]ed25519.PrivateKey{s.key}, s.sealingKeys...)
}

func TestSiteReadsOnlyItsOwnHashes(t *testing.T) {
	w := newWorld(t, withUsers(""))
	expectReads(t, w.Version, w.hub1.allKeys(), "old", "all", "hub1")
	expectReads(t, w.Version, w.hub2.allKeys(), "old", "all")
	users, sealed := w.hub1.Users(w.Version)
	if want := parse(t, withUsers("")).Users("hub1"); sealed != nil || fmt.Sprint(users) != fmt.Sprint(want) {
		t.Errorf("the hub has the users %v, and cannot open %v", users, sealed)
	}
	impostor := &Site{Name: "shop1", key: w.hub1.key}
	if users, sealed := impostor.Users(w.Version); len(users[1].PasswordHashes) > 0 || !slices.Equal(sealed, []string{"till"}) {
		t.Errorf("another site's key finds %v", users)
	}
	check(t, filepath.WalkDir(w.out, func(path string, _ fs.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(hashOf("hub1"))) {
			t.Errorf("%s holds a hash", path)
		}
		return err
	}))
}

func TestTokenOpensHashesUntilTheNextApply(t *testing.T) {
	w := newWorld(t, withUsers(""))
	lost := w.invite("shop1", false)
	check(t, w.reopen().RevokeInvitations("shop1", w.Version.Bytes()))
	w.apply(w.Version.Topology)
	expectReads(t, w.Version, []ed25519.PrivateKey{lost.sealingKey})

	shop := w.join(w.hub1, w.invite("shop1", false))
	expectReads(t, w.Version, shop.allKeys(), "old", "all", "shop1")
	early := w.invite("shop1", true)
	w.apply(parse(t, withUsers("2")))
	expectReads(t, w.Version, []ed25519.PrivateKey{shop.key}, "old", "all2", "shop12")
	expectReads(t, w.Version, []ed25519.PrivateKey{early.sealingKey}, "old", "all2", "shop12")

	moved := w.join(w.hub1, w.invite("shop1", true))
	expectReads(t, w.Version, moved.allKeys(), "old", "all2", "shop12")
	w.apply(parse(t, withUsers("3")))
	expectReads(t, w.Version, []ed25519.PrivateKey{moved.key}, "old", "all3", "shop13")
	expectReads(t, w.Version, slices.Concat(shop.allKeys(), moved.sealingKeys, []ed25519.PrivateKey{early.sealingKey}))
}

func TestOperatorOpensOldVersionsWithANewKey(t *testing.T) {
	w := newWorld(t, withUsers(""))
	first, stolen := w.Version, w.operator
	w.apply(parse(t, withUsers("2")))
	second := w.Version
	if w.apply(second.Topology); !w.Version.Includes(second.Effect()) || w.Version.digest != second.digest {
		t.Error("sealing the same hashes again has changed the effect")
	}
	check(t, w.operator.ReplaceKey(w.Version.Bytes()))
	w.apply(w.Version.Topology)
	expectReads(t, w.Version, w.hub1.allKeys(), "old", "all2", "hub12")
	expectReads(t, w.Version, append(stolen.sealingKeys(), stolen.nextSealingKey(machine{site: "shop1"}, &second.content)))

	_, err := w.operator.Sign(first.Topology, w.Version.Bytes())
	expectError(t, err, "is sealed")
	revealed, err := w.operator.Reveal(first.Bytes())
	check(t, err)
	w.apply(revealed)
	expectReads(t, w.Version, w.hub1.allKeys(), "old", "all", "hub1")
}

func TestFirstApplyTakesHashesOutOfTheHistory(t *testing.T) {
	w := newWorld(t, twoHubs)
	unsealed := w.Version.content
	unsealed.Source, unsealed.Secrets = withUsers("2"), nil
	unsealed.Earlier = []edit{editBetween(unsealed.Source, withUsers(""))}
	signed, err := seal(unsealed, w.operator.key)
	check(t, err)
	w.Version, err = w.hub1.Verify(signed)
	check(t, err)
	if users, sealed := w.hub1.Users(w.Version); sealed != nil || users[1].PasswordHashes[0] != hashOf("hub12") {
		t.Fatalf("an unsealed version gives %v", users)
	}
	before := w.Version.Topology
	w.apply(before)
	for _, name := range []string{"old", "all", "all2", "shop1", "shop12"} {
		if bytes.Contains(w.Version.Bytes(), []byte(hashOf(name))) {
			t.Errorf("the hash of %s is still there", name)
		}
	}
	if earlier := slices.Collect(w.Version.Earlier()); len(earlier) != 1 || len(topology.Diff(parse(t, withUsers("")), earlier[0])) > 0 {
		t.Errorf("the history has changed: %v", earlier)
	}
	if changes := topology.Diff(before, w.Version.Topology); len(changes) > 0 {
		t.Errorf("sealing shows as %v", changes)
	}
}

func TestTokenOfARemovedSiteOpensNothingWhenTheSiteReturns(t *testing.T) {
	w := newWorld(t, withUsers(""))
	lost := w.invite("shop1", false)
	w.apply(parse(t, "network = 'n'\n[site.'hub{1..2}']\naddress = '{site}:1'\n"))
	w.apply(parse(t, withUsers("2")))
	expectReads(t, w.Version, []ed25519.PrivateKey{lost.sealingKey})
	expectReads(t, w.Version, []ed25519.PrivateKey{w.invite("shop1", false).sealingKey}, "old", "all2", "shop12")
}
