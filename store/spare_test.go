package store

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func (f *fixture) spares() []string {
	paths, err := filepath.Glob(filepath.Join(f.dir, "*.spare"))
	check(f.t, err)
	return paths
}

// reuseASegment leaves ten entries in "kept", in a last segment whose file still holds older records.
func (f *fixture) reuseASegment() {
	f.t.Helper()
	for range 1000 {
		f.fill(10, 1<<10, "gone")
		f.durably(func(tx *Tx) { tx.Drop(tx.List("gone")) })
		synctest.Wait()
		if f.committer.writer.PaddingBytes() > f.segmentBytes*3/4 && len(f.spares()) == 1 {
			f.fill(10, 1<<10, "kept")
			return
		}
	}
	f.t.Fatal("no segment was reused")
}

func TestOldRecordsOfAReusedSegmentStayDead(t *testing.T) {
	withStore(t, 256<<10, func(t *testing.T, f *fixture) {
		f.reuseASegment()
		f.kill()
		check(t, os.Remove(f.indexPath()))
		f.open()
		f.expect("kept", 10, 1<<10)
		f.expect("gone", 0, 0)
		if left := f.spares(); len(left) > 0 {
			t.Fatalf("%v outlived the restart", left)
		}
	})
}

func TestReuseTakesSpaceOnlyWhileTheStoreIsBusy(t *testing.T) {
	for name, end := range map[string]func(*fixture){"idle": (*fixture).idle, "closed": func(f *fixture) { check(f.t, f.Close()) }} {
		t.Run(name, func(t *testing.T) {
			withStore(t, 1<<20, func(t *testing.T, f *fixture) {
				f.reuseASegment()
				synctest.Wait()
				if size := f.folderBytes(); size != f.Health().DiskBytes {
					t.Fatalf("the folder has %d bytes; health %+v", size, f.Health())
				}
				if end(f); f.folderBytes() > 700<<10 {
					t.Fatalf("the folder still has %d bytes", f.folderBytes())
				}
			})
		})
	}
}
