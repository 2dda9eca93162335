package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func expectOutcomes(t *testing.T, outcome func(d *Disk) string, want ...string) {
	t.Helper()
	seen, scratch := map[string]bool{}, t.TempDir()
	for seed := range uint64(60) {
		d := New(seed, scratch, Options{})
		seen[outcome(d)] = true
		must(t, d.Close())
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Fatalf("outcomes are %q, want %q", got, want)
	}
}

func classify(got, written []byte) string {
	switch {
	case bytes.Equal(got, written):
		return "kept"
	case len(bytes.Trim(got, "\x00")) == 0:
		return "lost"
	}
	return "torn"
}

func TestPowerCutSparesOnlyWhatWasSynced(t *testing.T) {
	half := bytes.Repeat([]byte{7}, 5000)
	expectOutcomes(t, func(d *Disk) string {
		life := d.Mount()
		f, err := life.Open("dir/file", true)
		must(t, err)
		_, err = f.WriteAt(half, 0)
		must(t, errors.Join(err, f.Sync(), life.SyncDir("dir")))
		_, err = f.WriteAt(half, 5000)
		must(t, err)
		if d.Crash(); !errors.Is(f.Sync(), ErrGone) || d.UsedBytes() != 10000 {
			t.Fatal("a crash must end the handles and keep the data")
		}
		d.PowerCut()
		f, err = d.Mount().Open("dir/file", false)
		must(t, err)
		data := make([]byte, 10000)
		if _, _ = f.ReadAt(data, 0); !bytes.Equal(data[:5000], half) {
			t.Fatal("synced data changed")
		}
		return classify(data[5000:], half)
	}, "kept", "lost", "torn")
}

func TestPowerCutMayUndoUnsyncedNames(t *testing.T) {
	expectOutcomes(t, func(d *Disk) string {
		life := d.Mount()
		_, err := life.Open("dir/a", true)
		must(t, errors.Join(err, life.SyncDir("dir"), life.Remove("dir/a")))
		_, err = life.Open("dir/b", true)
		must(t, err)
		d.PowerCut()
		names, err := d.Mount().List("dir")
		must(t, err)
		return strings.Join(names, "")
	}, "", "a", "ab", "b")
}

func TestIndexCommitIsCutInBoltsOrder(t *testing.T) {
	old, written := make([]byte, 2*metaBytes), bytes.Repeat([]byte{1}, 2*metaBytes)
	cutAt := func(operation int) func(d *Disk) string {
		return func(d *Disk) string {
			life := d.Mount()
			path, _ := life.IndexFile("dir/index")
			commit := func(data []byte) error {
				return life.ChangeIndex("dir/index", func() error { return os.WriteFile(path, data, 0o600) })
			}
			must(t, errors.Join(commit(old), life.SyncDir("dir")))
			d.PowerCutAfter(operation)
			if err := commit(written); (err == nil) != (operation > 3) {
				t.Fatalf("the commit returned %v", err)
			}
			d.PowerCut()
			d.Mount()
			data, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				return "missing"
			}
			return "meta " + classify(data[:metaBytes], written[:metaBytes]) + ", pages " + classify(data[metaBytes:], written[metaBytes:])
		}
	}
	expectOutcomes(t, cutAt(1), "meta lost, pages lost")
	expectOutcomes(t, cutAt(2), "meta lost, pages torn")
	expectOutcomes(t, cutAt(3), "meta kept, pages kept", "meta lost, pages kept", "meta torn, pages kept")
	expectOutcomes(t, cutAt(4), "meta kept, pages kept")
}
