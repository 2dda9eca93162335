// Package wal keeps a replica's Raft state on disk: its votes, and the entries that
// the store has not yet synced to its segments. That is little, so all of it is in memory too.
//
// There are two files, used in turn. The first frame of a file holds the whole state, and each
// later frame what one fsync added. Starting the other file therefore does for trimming, for
// installing a snapshot, and for getting past a failed write or fsync. A Log has one owner.
package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
)

func fileName(sequence uint64) string { return fmt.Sprintf("raft-%d.wal", sequence%2) }

// Exists reports whether a folder has a log.
func Exists(folder journal.Folder) bool {
	names, _ := folder.Disk.List(folder.Dir)
	return slices.Contains(names, fileName(0)) || slices.Contains(names, fileName(1))
}

// Snapshot stands for the entries up to an index.
type Snapshot struct {
	Index, Term uint64
	Data        []byte
}

// State is what a log holds.
type State struct {
	// ID is the replica's Raft id. It is secret enough to keep message bodies from passing for frames.
	ID uint64
	// Writes counts the frames ever synced, so that an old copy of the files has a lower one.
	Writes uint64
	// HeardMillis is this machine's wall clock when it last got a record.
	HeardMillis        int64
	Term, Vote, Commit uint64
	// Local is the owner's.
	Local    []byte
	Snapshot Snapshot
	Entries  []*raftpb.Entry
}

// append adds entries in place of any that they conflict with. It reports false if they leave a gap.
func (s *State) append(entries []*raftpb.Entry) bool {
	for _, e := range entries {
		at := e.GetIndex() - s.Snapshot.Index - 1
		if at > uint64(len(s.Entries)) {
			return false
		}
		s.Entries = append(s.Entries[:at], e)
	}
	return true
}

// Log is an open log. Its owner changes the State's numbers directly, the rest through methods, and then calls Sync.
type Log struct {
	State
	folder    journal.Folder
	fileBytes int64 // the size at which to start the other file

	sequence  uint64 // of the file that holds the state
	tried     uint64 // the highest that any file may have
	file      journal.File
	offset    int64
	size      int64
	otherSize int64
	unsynced  []*raftpb.Entry
	full      bool // the last Sync found no space
	restart   bool // the next Sync must start the other file
	buffer    []byte
}

// Append adds entries, in place of any with the same or a higher index.
func (l *Log) Append(entries []*raftpb.Entry) {
	if !l.append(entries) {
		panic("wal: entries that do not follow the log")
	}
	l.unsynced = append(l.unsynced, entries...)
}

// Install puts a snapshot in place of all entries.
func (l *Log) Install(snapshot Snapshot) { l.Snapshot, l.Entries, l.restart = snapshot, nil, true }

// SetLocal changes the owner's data.
func (l *Log) SetLocal(data []byte) { l.Local, l.restart = data, true }

// Trim forgets the entries that a snapshot covers. They stay on disk until the other file is started.
func (l *Log) Trim(snapshot Snapshot) {
	if count := snapshot.Index - l.Snapshot.Index; count > 0 && count <= uint64(len(l.Entries)) {
		l.Snapshot, l.Entries = snapshot, slices.Delete(l.Entries, 0, int(count))
	}
}

// Bytes returns the size of both files.
func (l *Log) Bytes() int64 { return l.size + l.otherSize }

// Long reports whether the file has outgrown its size, which only trimming ends.
func (l *Log) Long() bool { return l.offset > l.fileBytes }

// Sync makes the state durable. It may be called again after an error.
func (l *Log) Sync() (err error) {
	if offset := l.offset; l.restart || l.worthRestarting() {
		err = l.startFile()
		l.restart = err != nil
	} else {
		err = l.writeFrame(l.sequence, l.unsynced)
		// A frame that found no space can be tried again in its place, which needs less than a new file.
		l.restart = err != nil && (!osdisk.IsFull(err) || l.offset != offset)
	}
	if l.full = osdisk.IsFull(err); err != nil {
		return fmt.Errorf("write Raft's log: %w", err)
	}
	clear(l.unsynced)
	l.unsynced = l.unsynced[:0]
	l.Writes++
	return nil
}

// worthRestarting weighs writing the entries once more against the space that the file takes.
func (l *Log) worthRestarting() bool {
	if !l.Long() && !l.full {
		return false
	}
	kept := entryBytes(l.Entries)
	if l.full {
		return kept+blankBytes < l.otherSize
	}
	return kept < l.offset/8 || l.offset > 2*l.fileBytes && kept < l.offset/2
}

func entryBytes(entries []*raftpb.Entry) (bytes int64) {
	for _, e := range entries {
		bytes += int64(len(e.GetData())) + 8
	}
	return bytes
}

func (l *Log) open(sequence uint64, create bool) (journal.File, error) {
	return l.folder.Disk.Open(filepath.Join(l.folder.Dir, fileName(sequence)), create)
}

func (l *Log) startFile() error {
	fresh := l.file == nil
	l.Close()
	old, err := l.open(l.sequence, true)
	if err != nil {
		return err
	}
	defer func() { _ = old.Close() }() // nothing depends on what is written through it
	if l.tried++; l.tried%2 == l.sequence%2 {
		l.tried++
	}
	if l.file, err = l.open(l.tried, true); err != nil {
		l.file = nil
		return err
	}
	if fresh {
		err = l.folder.Disk.SyncDir(l.folder.Dir)
	}
	if err == nil {
		l.size, err = l.file.Size()
	}
	if l.offset = 0; err == nil {
		err = l.writeFrame(l.tried, l.Entries)
	}
	if err != nil {
		l.Close()
		return err
	}
	l.sequence = l.tried
	if l.otherSize, _ = old.Size(); l.otherSize > 2*l.fileBytes && old.Truncate(l.fileBytes) == nil {
		l.otherSize = l.fileBytes
	}
	// Were the new file lost, the old one must not pass for the state.
	_, _ = old.WriteAt(make([]byte, headerBytes), 0)
	return nil
}

// Close closes the file without syncing it.
func (l *Log) Close() {
	if l.file != nil {
		_ = l.file.Close() // Sync has reported whatever mattered
		l.file, l.restart = nil, true
	}
}

// Remove deletes the log. It empties the files first, the present one last, because
// a crash that left only one of them with anything in it would pass for damage.
func (l *Log) Remove() error {
	l.Close()
	for _, sequence := range []uint64{l.sequence + 1, l.sequence} {
		file, err := l.open(sequence, false)
		if err == nil {
			err = errors.Join(file.Truncate(0), file.Sync(), file.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for sequence := range uint64(2) {
		if err := l.folder.Disk.Remove(filepath.Join(l.folder.Dir, fileName(sequence))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return l.folder.Disk.SyncDir(l.folder.Dir)
}
