package store

import (
	"bytes"
	"path/filepath"
	"testing"
)

func TestMirrorsAreGivenUpOnlyIfThatMakesRoomAndAreMadeAgain(t *testing.T) {
	withStore(t, 8<<10, func(t *testing.T, f *fixture) {
		f.fill(100, 1000, "kept")
		f.idle()
		mirrors := func() (contents [][]byte) {
			paths, err := filepath.Glob(filepath.Join(f.dir, "*.copy"))
			check(t, err)
			for _, path := range paths {
				contents = append(contents, readFile(t, path))
			}
			return contents
		}
		before := mirrors()
		finished := before[:len(before)-1]
		spare := f.ballast.bytes.Load() + f.index.FileBytes() + int64(len(bytes.Join(finished, nil)))

		// The last segment's mirror is in use, so it is not spare.
		if f.mirrors.makeRoom(spare+1) || f.index.FileBytes() == 0 || len(mirrors()) != len(before) {
			t.Fatal("files were given up, though they could not make the room")
		}
		if !f.mirrors.makeRoom(spare) || len(finished) < 2 || len(mirrors()) != 1 {
			t.Fatalf("%d of %d mirrors are left", len(mirrors()), len(before))
		}
		f.durably(func(tx *Tx) { tx.Put("key", nil) })
		f.idle()
		if after := mirrors(); len(after) < len(before) || !bytes.Equal(bytes.Join(after[:len(finished)], nil), bytes.Join(finished, nil)) {
			t.Error("the mirrors are not as they were")
		}
		if counted, actual := f.committer.writer.MirrorBytes(), len(bytes.Join(mirrors(), nil)); counted != int64(actual) {
			t.Errorf("mirrors take %d bytes, and %d are counted", actual, counted)
		}
	})
}
