package identity

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func network(t testing.TB, name string, edges ...string) *topology.Topology {
	t.Helper()
	source := "network = \"" + name + "\"\n[site.hub]\naddress = \"hub:1\"\n"
	for _, edge := range edges {
		source += "[site." + edge + "]\n"
	}
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		t.Fatal(problems)
	}
	return parsed
}

// setUp makes a network of a hub and an edge.
func setUp(t testing.TB) (out string, operator *Operator, hub *Site) {
	t.Helper()
	out = t.TempDir()
	_, err := Init(network(t, "n", "edge"), out)
	check(t, err)
	operator, err = OpenOperator(filepath.Join(out, "operator"))
	check(t, err)
	hub, err = LoadSite(filepath.Join(out, "hub"))
	check(t, err)
	return out, operator, hub
}

func next(t *testing.T, operator *Operator, site *Site, parent *Version, edges ...string) *Version {
	t.Helper()
	signed, err := operator.Sign(network(t, "n", edges...), parent.Bytes())
	check(t, err)
	v, err := site.Verify(signed)
	check(t, err)
	return v
}

func TestInitAgainAddsOnlyNewSites(t *testing.T) {
	out, operator, hub := setUp(t)
	grown := network(t, "n", "edge", "late")
	if v := next(t, operator, hub, hub.Initial(), "edge", "late"); v.KeysOf("late") != nil {
		t.Error("a site that has no folder has a key")
	}

	check(t, os.RemoveAll(filepath.Join(out, "edge"))) // moved to its machine
	created, err := Init(grown, out)
	if err != nil || !slices.Equal(created, []string{"late"}) {
		t.Fatalf("made %v, %v", created, err)
	}
	again, err := LoadSite(filepath.Join(out, "hub"))
	check(t, err)
	if !again.Key().Equal(hub.Key()) || again.Initial().Hash != hub.Initial().Hash || again.Secret("x") != hub.Secret("x") {
		t.Error("the hub's folder changed")
	}
	late, err := LoadSite(filepath.Join(out, "late"))
	check(t, err)
	_, err = hub.Verify(late.Initial().Bytes())
	expectError(t, err, "provisional")
	_, err = operator.Sign(grown, late.Initial().Bytes())
	expectError(t, err, "has not joined")
}

func TestInitRefusesAnotherNetworksFolder(t *testing.T) {
	out, _, _ := setUp(t)
	_, err := Init(network(t, "other", "edge"), out)
	expectError(t, err, `holds the network "n"`)
	check(t, os.RemoveAll(filepath.Join(out, "operator")))
	_, err = Init(network(t, "n", "edge"), out)
	expectError(t, err, "put the network's operator folder back")
}

func TestInterruptedInitIsFinished(t *testing.T) {
	pair := network(t, "n", "edge")
	for name, interrupt := range map[string]func(out string) error{
		"while writing": func(out string) error {
			return writeFiles(filepath.Join(out, ".operator-unfinished", pendingFolder, "hub"), map[string][]byte{siteKeyFile: []byte("torn")})
		},
		"before moving": func(out string) error { return found(pair, pair.Sites(), out) },
		"while adding a site": func(out string) error {
			return errors.Join(found(network(t, "n"), network(t, "n").Sites(), out),
				writeFiles(filepath.Join(out, operatorFolder, pendingFolder, "edge"), map[string][]byte{siteKeyFile: []byte("torn")}))
		},
	} {
		out := t.TempDir()
		check(t, interrupt(out))
		created, err := Init(pair, out)
		if err != nil || len(created) != 2 {
			t.Fatalf("%s: made %v, %v", name, created, err)
		}
		hub, err := LoadSite(filepath.Join(out, "hub"))
		check(t, err)
		edge, err := LoadSite(filepath.Join(out, "edge"))
		check(t, err)
		if who, _, err := hub.Identify(edge.certificate); who != "edge" {
			t.Errorf("%s: the hub takes the edge for %q, %v", name, who, err)
		}
	}
}

func TestFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no mode bits")
	}
	out, _, _ := setUp(t)
	check(t, filepath.Walk(out, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != out && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestDamagedSiteFolder(t *testing.T) {
	if _, err := LoadSite(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder: %v", err)
	}
	out, _, _ := setUp(t)
	check(t, os.Rename(filepath.Join(out, "edge", siteKeyFile), filepath.Join(out, "hub", siteKeyFile)))
	_, err := LoadSite(filepath.Join(out, "hub"))
	expectError(t, err, "does not go with")
	if _, err := LoadSite(filepath.Join(out, "edge")); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a folder that lost its key must not pass for an empty one: %v", err)
	}
}

func TestLineage(t *testing.T) {
	_, operator, hub := setUp(t)
	first := hub.Initial()
	kept, dropped := next(t, operator, hub, first, "edge"), next(t, operator, hub, first)
	third := next(t, operator, hub, kept, "edge")
	if third.Number != 3 || third.Parent != kept.Hash {
		t.Errorf("%+v", third)
	}
	if third.Supersedes(first.Ref()) || third.Supersedes(kept.Ref()) || third.Supersedes(third.Ref()) || !third.Supersedes(dropped.Ref()) {
		t.Error("ancestors and rivals are confused")
	}
	if kept.Supersedes(dropped.Ref()) == dropped.Supersedes(kept.Ref()) {
		t.Error("of two rivals exactly one must win")
	}
}

func TestRetiringIsNotRevoking(t *testing.T) {
	_, operator, hub := setUp(t)
	key := operator.roster.Sites["edge"]
	retired := next(t, operator, hub, hub.Initial())
	back := next(t, operator, hub, retired, "edge")
	if retired.Admits("edge", key) || !back.Admits("edge", key) || !containsKey(back.content.Retired, key) {
		t.Error("a retired site must be out, readmissible, and on record")
	}
	revoking := back.content
	revoking.Revoked = Revocations{{Key: key}}
	signed, err := seal(revoking, operator.key)
	check(t, err)
	revoked, err := hub.Verify(signed)
	check(t, err)
	if next(t, operator, hub, revoked, "edge").Admits("edge", key) {
		t.Error("a later version readmitted a revoked key")
	}
}

func TestAnyChangeToAVersionIsNoticed(t *testing.T) {
	_, _, hub := setUp(t)
	signed := hub.Initial().Bytes()
	for i := range signed {
		changed := bytes.Clone(signed)
		changed[i] ^= 1
		if _, err := hub.Verify(changed); err == nil {
			t.Fatalf("byte %d can be changed", i)
		}
		if _, err := hub.Verify(signed[:i]); err == nil {
			t.Fatalf("the first %d bytes pass", i)
		}
	}
}

func FuzzVersion(f *testing.F) {
	_, _, hub := setUp(f)
	f.Add(hub.Initial().Bytes())
	f.Add([]byte(versionMagic + "1\n{}\n" + strings.Repeat("0", 128) + "\n"))
	f.Fuzz(func(t *testing.T, signed []byte) {
		if v, err := hub.Verify(signed); err == nil && v.Hash != hub.Initial().Hash {
			t.Errorf("accepted a version that was never signed: %q", signed)
		}
	})
}
