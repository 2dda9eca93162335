package wal

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

type quickDisk struct{ journal.Disk }

type quickFile struct{ journal.File }

func (quickFile) Sync() error          { return nil }
func (quickDisk) SyncDir(string) error { return nil }

func (quickDisk) Open(path string, create bool) (journal.File, error) {
	file, err := osdisk.Open(path, create)
	return quickFile{file}, err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entry(index, term uint64, size int) []*raftpb.Entry {
	return []*raftpb.Entry{{Index: &index, Term: &term, Data: bytes.Repeat([]byte{byte(index)}, size)}}
}

// written makes a log that has used both files, with entries up to 100, and returns it closed and its current file.
func written(t testing.TB) (*Log, string) {
	l, err := Open(journal.Folder{Disk: quickDisk{}, Dir: t.TempDir()}, 4096)
	must(t, err)
	l.ID, l.Term, l.Vote = 7, 2, 9
	l.SetLocal([]byte("local"))
	for index := uint64(1); index <= 100; index++ {
		if l.Append(entry(index, 1, 100)); index <= 95 {
			l.Trim(Snapshot{Index: index - 1, Term: 1})
		}
		must(t, l.Sync())
	}
	l.Close()
	return l, filepath.Join(l.folder.Dir, fileName(l.sequence))
}

func TestALogKeepsItsStateInBoundedFiles(t *testing.T) {
	l, _ := written(t)
	if l.sequence < 3 || l.size > 2*l.fileBytes {
		t.Fatalf("file %d has %d bytes", l.sequence, l.size)
	}
	must(t, l.Sync())
	l.Append(entry(98, 2, 3*bufferBytes))
	l.Append(entry(99, 2, 5))
	must(t, l.Sync())
	l.Close()
	read, err := Open(l.folder, 4096)
	must(t, err)
	last := read.Entries[len(read.Entries)-2:]
	if read.ID != 7 || read.Vote != 9 || read.Writes != 102 || string(read.Local) != "local" || read.Snapshot.Index != 94 ||
		last[1].GetIndex() != 99 || last[0].GetTerm() != 2 || len(last[0].Data) != 3*bufferBytes {
		t.Fatalf("read id %d, vote %d, %d writes, snapshot %d, last index %d", read.ID, read.Vote, read.Writes, read.Snapshot.Index, last[1].GetIndex())
	}
}

func TestOnlyTheLastFrameMayBeTorn(t *testing.T) {
	l, path := written(t)
	sound, err := os.ReadFile(path)
	must(t, err)
	for index := byte(97); index <= 100; index++ {
		data := bytes.Clone(sound)
		data[bytes.Index(data, bytes.Repeat([]byte{index}, 100))+50] ^= 1
		must(t, os.WriteFile(path, data, 0o600))
		if read, err := Open(l.folder, 4096); errors.Is(err, ErrDamaged) != (index < 100) || index == 100 && read.Writes != 99 {
			t.Errorf("with entry %d changed: %d writes, %v", index, read.Writes, err)
		}
	}
}

func TestTheOlderFileNeverPassesForTheState(t *testing.T) {
	for _, harm := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 0) }} {
		l, path := written(t)
		must(t, harm(path))
		if _, err := Open(l.folder, 4096); !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
	}
}

// fullDisk lets no file grow.
type fullDisk struct{ quickDisk }

type fullFile struct{ journal.File }

func (d fullDisk) Open(path string, create bool) (journal.File, error) {
	file, err := d.quickDisk.Open(path, create)
	return fullFile{file}, err
}

func (f fullFile) WriteAt(data []byte, offset int64) (int, error) {
	size, _ := f.Size()
	n, err := f.File.WriteAt(data[:max(0, min(int64(len(data)), size-offset))], offset)
	if n < len(data) {
		err = syscall.ENOSPC
	}
	return n, err
}

func TestALogOnAFullDiskOpensAndKeepsVotesWithoutNewEntries(t *testing.T) {
	l, _ := written(t)
	l.Append(entry(101, 1, 100_000))
	l.Commit = 99
	must(t, l.Sync())
	l.Close()
	for term := uint64(3); term < 10; term++ {
		full, err := Open(journal.Folder{Disk: fullDisk{}, Dir: l.folder.Dir}, 4096)
		must(t, err)
		full.Term, full.Vote, full.Commit = term, term, 100
		full.SetLocal([]byte{byte(term)})
		if full.Append(entry(100, term, 200_000)); !osdisk.IsFull(full.Sync()) {
			t.Fatal("the entry found room")
		}
		must(t, full.SyncVote())
		full.Close()
		read, err := Open(l.folder, 4096)
		must(t, err)
		if last := read.Entries[len(read.Entries)-1]; read.Vote != term || read.Local[0] != byte(term) || read.Commit != 99 || last.GetIndex() != 101 {
			t.Fatalf("in term %d read vote %d, %v, commit %d, last index %d", term, read.Vote, read.Local, read.Commit, last.GetIndex())
		}
	}
}

func FuzzLoad(f *testing.F) {
	_, path := written(f)
	data, err := os.ReadFile(path)
	must(f, err)
	_, payload, _ := readFrame(data, 0)
	f.Add(payload, data)
	f.Fuzz(func(t *testing.T, payload, other []byte) {
		// The checksums are made right, or nothing would get past them.
		h := header{id: 7, sequence: 2, bytes: uint64(len(payload)), sum: record.Checksum(payload)}
		var l Log
		l.load([2][]byte{append(h.encode(0), payload...), other})
		for i, e := range l.Entries {
			if e.GetIndex() != l.Snapshot.Index+1+uint64(i) {
				t.Fatalf("entry %d after snapshot %d has index %d", i, l.Snapshot.Index, e.GetIndex())
			}
		}
	})
}
