package identity

import (
	"crypto/ed25519"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestOldOperatorKeySignsNothingNewer(t *testing.T) {
	out, operator, hub := setUp(t)
	thief, first := *operator, hub.Initial()
	check(t, operator.ReplaceKey(first.Bytes()))
	operator, err := OpenOperator(filepath.Join(out, "operator"))
	check(t, err)
	second := next(t, operator, hub, first, "edge")

	_, err = thief.Sign(network(t, "n"), second.Bytes())
	expectError(t, err, "has been replaced")
	forged := first.content
	forged.Number = 1 << 40
	signed, err := seal(forged, thief.key)
	check(t, err)
	if _, err := second.VerifyNext(signed); !errors.Is(err, ErrReplaced) {
		t.Errorf("a version from the old key: %v", err)
	}
	if misled, err := first.VerifyNext(signed); err != nil || second.Ref().Compare(misled.Ref()) <= 0 || !second.Supersedes(misled.Ref()) {
		t.Errorf("a site that took it before it heard of the new key must give it up: %v", err)
	}
	if second.ProvedBy("x", thief.Prove("x")) || !second.ProvedBy("x", operator.Prove("x")) || !first.ProvedBy("x", operator.Prove("x")) {
		t.Error("the new key must prove itself to every site, and the old one to none that knows the new")
	}

	thief.dir = t.TempDir()
	check(t, thief.ReplaceKey(first.Bytes()))
	check(t, thief.ReplaceKey(first.Bytes()))
	signed, err = thief.Sign(network(t, "n"), first.Bytes())
	check(t, err)
	_, err = second.VerifyNext(signed)
	expectError(t, err, "two successors")
	if second.ProvedBy("x", thief.Prove("x")) {
		t.Error("a rival hand-over proves nothing")
	}
}

func TestStrangerCannotRangeToDescendFromTheFounder(t *testing.T) {
	_, _, hub := setUp(t)
	_, stranger, other := setUp(t)
	stranger.lineage = lineage{Operator: hub.Founder()}.handedTo(stranger.lineage.Operator, stranger.key)
	dir := t.TempDir()
	check(t, stranger.writeSite(dir, machine{site: "hub"}, other.key, other.Initial().Bytes()))
	if _, err := LoadSite(dir); err == nil || hub.Initial().ProvedBy("x", stranger.Prove("x")) {
		t.Error("a certificate or a proof passed")
	}
	forged := hub.Initial().content
	forged.lineage = stranger.lineage
	signed, err := seal(forged, stranger.key)
	check(t, err)
	if _, err := hub.Verify(signed); err == nil {
		t.Error("a version passed")
	}
}

func TestStaleOperatorFolderUndoesNoChangeOfKeys(t *testing.T) {
	_, operator, hub := setUp(t)
	stale, old := *operator, operator.roster.Sites["edge"]
	dir := filepath.Join(t.TempDir(), "edge")
	signed, err := operator.ReplaceSiteKey("edge", hub.Initial().Bytes(), dir)
	check(t, err)
	edge, err := LoadSite(dir)
	check(t, err)
	both := next(t, &stale, hub, edge.Initial(), "edge")
	if !both.Admits("edge", old) || !both.Admits("edge", edge.Key()) {
		t.Error("both keys must serve until the old one is revoked")
	}
	_, err = operator.ReplaceSiteKey("edge", signed, dir)
	expectError(t, err, "not empty")
	check(t, operator.RevokeSite("edge", signed, true))
	after := next(t, &stale, hub, next(t, operator, hub, both, "edge"), "edge")
	if after.Admits("edge", old) || !after.Admits("edge", edge.Key()) {
		t.Error("only the new key may serve")
	}
	expectError(t, operator.RevokeSite("typo", signed, false), "never had")
}

func TestVersionCarriesEarlierTopologies(t *testing.T) {
	_, operator, hub := setUp(t)
	v := hub.Initial()
	for _, edges := range [][]string{{}, {}, {"edge"}} {
		v = next(t, operator, hub, v, edges...)
	}
	var sizes []int
	for earlier := range v.Earlier() {
		sizes = append(sizes, len(earlier.Sites()))
	}
	if !slices.Equal(sizes, []int{1, 2}) {
		t.Errorf("the earlier topologies have %v sites", sizes)
	}
}

func TestEditsRestoreTheEarlierFile(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	file := func() (text string) {
		for range random.IntN(12) {
			text += strings.Repeat("é", random.IntN(3)*10) + []string{"\n", "a\n", ""}[random.IntN(3)]
		}
		return text
	}
	for range 500 {
		if later, earlier := file(), file(); editBetween(later, earlier).apply(later) != earlier {
			t.Fatalf("from %q to %q", later, earlier)
		}
	}
}

func TestLooseKeysAreFound(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no mode bits")
	}
	out, operator, hub := setUp(t)
	path := filepath.Join(operator.dir, operatorKeyFile)
	check(t, os.Chmod(path, 0o640))
	if !slices.Equal(Exposed(operator.dir), []string{path}) || Exposed(filepath.Join(out, "hub")) != nil {
		t.Error("exactly the loose key must be named")
	}
	if check(t, operator.ReplaceKey(hub.Initial().Bytes())); Exposed(operator.dir) != nil {
		t.Error("a new key must be private")
	}
}

func FuzzProof(f *testing.F) {
	_, operator, hub := setUp(f)
	check(f, operator.ReplaceKey(hub.Initial().Bytes()))
	f.Add(operator.Prove("another"))
	f.Add(append(make([]byte, ed25519.SignatureSize), `{"operator":"","handovers":[{}]}`...))
	f.Fuzz(func(t *testing.T, proof []byte) {
		if hub.Initial().ProvedBy("challenge", proof) {
			t.Errorf("accepted %q", proof)
		}
	})
}
