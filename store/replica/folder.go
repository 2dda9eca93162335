package replica

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/internal/wal"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	maxLogFileBytes = 32 << 20
	minLogFileBytes = 16 << 10
	// generationTerms are set aside for each generation, so that terms never go back when a group is replaced.
	generationTerms = 1_000_000
)

var errNoData = errors.New("it holds no data; use another replica, or a backup")

// folder is a replica's files. It holds the lock, because the store is closed now and then.
type folder struct {
	journal.Folder
	options store.Options
	logger  *slog.Logger
	lock    io.Closer
	// fileBytes is the size of a file of Raft's log. What is kept in memory follows it.
	fileBytes int64
	log       *wal.Log
	local     local
}

// lockedDisk is a disk whose folder is already locked.
type lockedDisk struct{ store.Disk }

func (lockedDisk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

type journalDisk struct{ store.Disk }

func (d journalDisk) Open(path string, create bool) (journal.File, error) {
	return d.Disk.Open(path, create)
}

func filesOf(dir string, options store.Options) (journal.Folder, store.Disk) {
	disk := options.Disk
	if disk == nil {
		disk = store.OSDisk()
	}
	return journal.Folder{Disk: journalDisk{disk}, Dir: dir}, disk
}

func openFolder(dir string, options store.Options) (_ *folder, err error) {
	files, disk := filesOf(dir, options)
	f := &folder{Folder: files, options: options, logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)), fileBytes: maxLogFileBytes}
	if err = f.CheckVersion(); err == nil {
		f.lock, err = disk.Lock(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("open replica %s: %w", dir, err)
	}
	f.options.Disk = lockedDisk{disk}
	if _, diskBytes, _ := disk.Space(dir); diskBytes > 0 {
		f.fileBytes = min(f.fileBytes, diskBytes/128)
	}
	f.fileBytes = max(min(cmp.Or(options.SegmentBytes, f.fileBytes), f.fileBytes), minLogFileBytes)
	if err := f.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("open replica %s: %w", dir, err), f.lock.Close())
	}
	return f, nil
}

func (f *folder) load() (err error) {
	f.log, err = wal.Open(f.Folder, f.fileBytes)
	damaged := errors.Is(err, wal.ErrDamaged)
	if err != nil && !damaged {
		return err
	}
	if f.log.ID != 0 {
		if f.local, err = readLocal(f.log.Local); err == nil && damaged {
			f.logger.Warn("Raft's log is damaged, so this replica joins again as a learner", "dir", f.Dir)
			f.forget()
		}
		if err != nil || f.local.group != 0 {
			return err
		}
	}
	// Without a group, the folder may have been given a store since the last start.
	reaches, err := f.Reaches()
	switch f.local.generation = 0; {
	case reaches == 0:
		f.local.origin = noData
	case damaged || f.local.origin == foreignData:
		f.local.origin = foreignData
	default:
		f.local.origin = plainData
		// A store that will not open can still be replaced by a group's.
		if st, err := f.openAlone(); err == nil {
			f.local.generation = notedGeneration(st)
			_ = st.Close() // nothing was added to it
		}
	}
	f.log.ID = cmp.Or(f.log.ID, randomID())
	f.log.SetLocal(f.local.encode())
	return err
}

func (f *folder) close() error {
	f.log.Close()
	return f.lock.Close()
}

func (f *folder) wallClock() time.Time {
	if f.options.Clock != nil {
		return f.options.Clock()
	}
	return time.Now()
}

// randomID avoids 0, and the highest numbers, which Raft reserves.
func randomID() uint64 {
	var data [8]byte
	_, _ = rand.Read(data[:]) // it never fails
	return binary.LittleEndian.Uint64(data[:])>>1 | 1
}

// forget takes a new id, with no votes and no entries. The store stays, since it holds only committed records.
func (f *folder) forget() {
	f.log.ID, f.log.Term, f.log.Vote, f.log.Commit = randomID(), 0, 0, 0
	f.log.Install(wal.Snapshot{})
}

// join leaves any earlier group for another. What the folder holds is set aside when the copying starts.
func (f *folder) join(group, generation uint64) {
	if f.local.group != 0 {
		f.forget()
	}
	if f.local.origin != noData {
		f.local.origin = foreignData
	}
	f.local.group, f.local.generation = group, generation
	f.log.SetLocal(f.local.encode())
}

// settle moves all that Raft's log has into the store, committed or not, and returns where the store then ends, and the last group that it was in.
func (f *folder) settle() (end record.Position, last local, err error) {
	if f.local.origin == noData {
		err = f.clear()
	} else if end, err = f.Reaches(); err == nil && end == 0 {
		err = errNoData
	}
	if err != nil {
		return 0, last, err
	}
	st, err := f.openAlone()
	if err != nil {
		return 0, last, err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	var assembler record.Assembler
	for _, entry := range f.log.Entries {
		chunk, malformed := record.ReadChunk(entry.GetData())
		if entry.GetType() != raftpb.EntryNormal || malformed != nil || f.local.origin != groupData {
			continue
		}
		if end, _ := st.End(); entry.GetIndex() > f.log.Commit && chunk.End() > end {
			if end < f.local.wholeAt {
				break
			}
			if err := f.beginRecovery(); err != nil {
				return 0, last, err
			}
		}
		err := applyChunk(context.Background(), st, &assembler, chunk)
		if errors.Is(err, journal.ErrBehind) || errors.Is(err, journal.ErrDiverged) {
			f.logger.Warn("the last changes in Raft's log do not fit the store, and are lost", "dir", f.Dir, "reason", err)
			break
		} else if err != nil {
			return 0, last, err
		}
	}
	end, clock := st.End()
	if end < f.local.wholeAt {
		return 0, last, errors.New("it was still copying the site's data from another replica; use that one, or a backup")
	}
	if f.local.origin != groupData {
		f.log.HeardMillis = clock.WallMillis
	}
	last.generation, last.salt = max(notedGeneration(st), f.local.generation), uint64(st.Salt())
	return end, last, nil
}

// beginRecovery keeps the folder out of its old group from now on, since that may commit other records in the same places.
func (f *folder) beginRecovery() error {
	if f.local.recovering {
		return nil
	}
	f.local.recovering = true
	f.log.SetLocal(f.local.encode())
	return f.log.Sync()
}

// found starts a new group from what the folder holds, in at least the given generation. seats has the other voters.
func (f *folder) found(name string, wanted []string, seats map[uint64]seat, generation uint64) error {
	end, last, err := f.settle()
	if err != nil {
		return err
	}
	f.forget()
	seats[f.log.ID] = seat{name: name, voter: true}
	generation = max(generation, last.generation+1)
	s := state{index: 1, term: (generation-1)*generationTerms + 1, end: end, roster: &roster{wanted: wanted, seats: seats}}
	f.local = local{group: randomID(), generation: generation, origin: groupData, salt: last.salt, floor: f.local.floor}
	f.log.Term, f.log.Commit = s.term, s.index
	f.log.SetLocal(f.local.encode())
	f.log.Install(s.snapshot())
	return nil
}

// Exists reports whether a folder is a replica's, which store.Open refuses.
func Exists(dir string, options store.Options) bool {
	files, _ := filesOf(dir, options)
	return wal.Exists(files)
}

// Force recovers from a lost majority: it makes all that one replica has a new group of one. Whatever
// only the others had is lost. If they come back, they set their data aside and copy this one's.
func Force(dir string, options store.Options, name string) error {
	return change(dir, options, func(f *folder) error {
		if f.local.origin == noData {
			return errNoData
		}
		// A backup, or a replica that was away, knows nothing of later recoveries. Only the time can outrank those.
		if err := f.found(name, []string{name}, map[uint64]seat{}, uint64(max(f.wallClock().Unix(), 0))); err != nil {
			return err
		}
		return f.log.Sync()
	})
}

// Dissolve makes a replica's folder a plain store again. Nothing is lost if it was its group's only voter.
func Dissolve(dir string, options store.Options) error {
	return change(dir, options, func(f *folder) error {
		if f.local.origin == noData && f.local.group != 0 {
			return errNoData
		}
		_, last, err := f.settle()
		if err == nil {
			err = f.log.Remove()
		}
		if err != nil {
			return err
		}
		// A plain store takes the wall clock in its last record for its own, so this machine must write one.
		st, err := f.openAlone()
		if err != nil {
			return err
		}
		st.Lead(f.idle(), 0, func(encoded []byte) {
			chunk, _ := record.ReadChunk(encoded) // the store has just made it
			st.Commit(chunk)
		})
		// The single machine is a generation of its own, so that no folder left from the group can overrule it.
		noteGeneration(st, last.generation+1)
		return st.Close()
	})
}

// openAlone opens the store with no other replica to repair it from.
func (f *folder) openAlone() (*store.Replica, error) {
	return store.OpenReplica(f.Dir, f.options, store.ReplicaOptions{Floor: f.local.floor, Tolerated: func(uint32) bool { return true }})
}

// idle returns how long ago this machine last got a record.
func (f *folder) idle() time.Duration {
	return store.Downtime(time.UnixMilli(f.log.HeardMillis), f.wallClock())
}

// noteGeneration lets a backup, or a site that has shrunk to one machine, found a later generation than this.
func noteGeneration(st *store.Replica, generation uint64) {
	st.Update(func(tx *store.Tx) { tx.Put(store.GenerationKey, varint.Append(nil, generation)) })
}

func notedGeneration(st *store.Replica) (generation uint64) {
	st.Update(func(tx *store.Tx) {
		value, _ := tx.Get(store.GenerationKey)
		generation = varint.NewReader(value).Optional()
	})
	return generation
}

func change(dir string, options store.Options, fn func(*folder) error) error {
	f, err := openFolder(dir, options)
	if err != nil {
		return err
	}
	if err = errors.Join(fn(f), f.close()); err != nil {
		return fmt.Errorf("replica %s: %w", dir, err)
	}
	return nil
}
