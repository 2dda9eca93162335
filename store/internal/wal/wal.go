// Package wal keeps a replica's Raft state on disk: its votes, and the entries that
// the store has not yet synced to its segments. That is little, so all of it is in memory too.
//
// There are two files, used in turn. The first frame of a file holds the whole state, and each
// later frame what one fsync added. Starting the other file therefore does for trimming, for
// installing a snapshot, and for getting past a failed write or fsync. Entries leave
// some room after them, so that a replica on a full disk can still vote. A Log has one owner.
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

// logFile is one use of one of the two files.
type logFile struct {
	file         journal.File
	sequence     uint64
	offset, size int64
}

// Log is an open log. Its owner changes the State's numbers directly, the rest through methods, and then calls Sync.
type Log struct {
	State
	logFile   // the one that holds the state
	folder    journal.Folder
	fileBytes int64 // the size at which to start the other file

	tried     uint64 // the highest sequence that any file may have
	otherSize int64
	// What the last frame had, and what has been added since.
	term, vote, commit uint64
	unsynced           []*raftpb.Entry
	newLocal           bool
	full               bool   // the last Sync found no space
	restart            bool   // the next frame must start the other file
	lastFrame          []byte // of the file that was loaded, for as long as the log could go on after it
	buffer             []byte
}

// Append adds entries, in place of any with the same or a higher index. They join the State once they are synced.
func (l *Log) Append(entries []*raftpb.Entry) { l.unsynced = append(l.unsynced, entries...) }

// Install puts a snapshot in place of all entries.
func (l *Log) Install(snapshot Snapshot) {
	l.Snapshot, l.Entries, l.unsynced, l.commit, l.restart = snapshot, nil, nil, snapshot.Index, true
	l.lastFrame = nil
}

// SetLocal changes the owner's data.
func (l *Log) SetLocal(data []byte) { l.Local, l.newLocal = data, true }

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
func (l *Log) Sync() error {
	err := l.write(l.unsynced, l.Commit, l.worthRestarting())
	if l.full = osdisk.IsFull(err); err != nil {
		return err
	}
	if !l.append(l.unsynced) {
		panic("wal: entries that do not follow the log")
	}
	clear(l.unsynced)
	l.unsynced = l.unsynced[:0]
	return nil
}

// SyncVote is for when Sync has found no space. It makes all durable but the new entries, in room that
// the files already have, and gives back the room of trimmed entries if it can.
func (l *Log) SyncVote() error {
	kept := entryBytes(l.Entries) + blankBytes + voteBytes
	changed := l.restart || l.newLocal || l.Term != l.term || l.Vote != l.vote
	restart := kept < l.otherSize && kept < l.offset/2 || changed && l.offset+blankBytes > l.size
	if !changed && !restart {
		return nil
	}
	// A later commit index could cover old entries that the new ones are to replace.
	return l.write(nil, l.commit, restart)
}

// write stores the state with some entries added, in the other file if it must, or if it should and they fit.
func (l *Log) write(added []*raftpb.Entry, commit uint64, restart bool) (err error) {
	if restart = restart || l.restart; restart {
		if err = l.startFile(added, commit); !errors.Is(err, errNoRoom) {
			l.lastFrame = nil
		} else if l.lastFrame != nil {
			err = errors.Join(err, l.resume())
		}
	}
	if !restart || err != nil && !l.restart {
		if l.newLocal {
			added = slices.Concat([]*raftpb.Entry{{Data: l.Local}}, added)
		}
		err = l.writeFrame(&l.logFile, added, commit)
		l.restart = err != nil && !errors.Is(err, errNoRoom)
	}
	if err != nil {
		return fmt.Errorf("write Raft's log: %w", err)
	}
	l.term, l.vote, l.commit, l.newLocal = l.Term, l.Vote, commit, false
	l.Writes++
	return nil
}

// worthRestarting weighs writing the entries once more against the space that the file takes.
func (l *Log) worthRestarting() bool {
	if !l.Long() && !l.full {
		return false
	}
	kept := entryBytes(l.Entries) + entryBytes(l.unsynced)
	if l.full {
		return kept+blankBytes+voteBytes < l.otherSize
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

// startFile writes the whole state to the other file. Unless it leaves restart set, the present file can go on after an error.
func (l *Log) startFile(added []*raftpb.Entry, commit uint64) (err error) {
	old, next := l.file, logFile{sequence: l.tried + 1}
	if next.sequence%2 == l.sequence%2 {
		next.sequence++
	}
	if l.tried = next.sequence; old == nil {
		if old, err = l.open(l.sequence, true); err != nil {
			return err
		}
		defer func() { _ = old.Close() }() // nothing depends on what is written through it
	}
	if next.file, err = l.open(next.sequence, true); err != nil {
		return err
	}
	if l.file == nil {
		err = l.folder.Disk.SyncDir(l.folder.Dir)
	}
	if err == nil {
		next.size, err = next.file.Size()
	}
	if err == nil {
		l.otherSize = next.size
		err = l.writeFrame(&next, slices.Concat(l.Entries, added), commit)
	}
	if err != nil {
		_ = next.file.Close()
		l.restart = l.restart || !errors.Is(err, errNoRoom)
		return err
	}
	l.otherSize, _ = old.Size()
	if (l.otherSize > 2*l.fileBytes || l.full && l.otherSize > l.fileBytes) && old.Truncate(l.fileBytes) == nil {
		l.otherSize = l.fileBytes
	}
	// Were the new file lost, the old one must not pass for the state.
	_, _ = old.WriteAt(make([]byte, headerBytes), 0)
	l.Close()
	l.logFile, l.restart = next, false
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
