package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/checkpoint"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

// Report is what Verify finds.
type Report struct {
	// LogBytes is the size of the log, and Entries the number in all lists.
	LogBytes int64
	Entries  int64
	// Damage is what is wrong with the log's current files. Index says why Open would rebuild the index file, if it is damaged.
	Damage []Damage
	Index  error
	// Copies names the damaged files among those that repeat the log's changes. They cost nothing by themselves.
	Copies []string
	// Damaged has the keys of the entries whose bodies are lost, by list.
	Damaged map[string][]uint64
}

// Verify reads every byte of the store in a folder, and changes nothing. It
// returns ErrLocked while the store is open, and fs.ErrNotExist if there is none.
func Verify(dir string) (report Report, err error) {
	err = inspect(dir, func(r *replay, index error) (err error) {
		report, err = verify(r)
		report.Index = index
		return err
	})
	if err != nil {
		return report, fmt.Errorf("verify store %s: %w", dir, err)
	}
	return report, nil
}

// inspect replays a store in memory, and holds its lock while look runs. If the index was unusable, look is told why.
func inspect(dir string, look func(r *replay, index error) error) (err error) {
	lock, err := osdisk.LockExisting(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	folder := journal.Folder{Disk: readOnlyDisk{OSDisk()}, Dir: dir}
	recovery, err := journal.Survey(folder)
	if err != nil {
		return err
	}
	runs := runsInMemory{}
	r := &replay{recovery: recovery, newCatalog: func() *catalog.Catalog { return catalog.New(runs, func(error) {}) }}
	index := r.begin(func(restore func(uint64, []byte) error) (checkpoint.Mark, error) {
		return checkpoint.Inspect(filepath.Join(dir, checkpoint.FileName), restore, runs)
	})
	if errors.Is(index, fs.ErrNotExist) {
		if index = nil; len(recovery.Segments) == 0 {
			return fmt.Errorf("it holds no log: %w", fs.ErrNotExist)
		}
	}
	if err := r.finish(func(record.Position) error { return nil }); err != nil {
		return err
	}
	return look(r, index)
}

func verify(r *replay) (report Report, err error) {
	recovery := r.recovery
	log := recovery.Log()
	defer log.Close()
	// That replay began at the checkpoint, which makes up for any gap before it.
	earlier, err := log.Reread(func(record.Position, []byte) error { return nil })
	if err != nil {
		return report, err
	}
	faults := recovery.Faults
	for _, fault := range earlier {
		fault.Gap = false
		faults, _ = journal.Note(faults, fault)
	}
	for _, fault := range faults {
		report.Damage = append(report.Damage, damageOf(fault, 0))
	}
	report.Copies = log.DamagedMirrors()
	return report, report.count(r.catalog, log, len(faults) > 0)
}

func (r *Report) count(state *catalog.Catalog, log *journal.Log, readBodies bool) error {
	for _, segment := range log.Segments() {
		r.LogBytes += segment.Bytes
	}
	r.Damaged = map[string][]uint64{}
	for _, name := range state.Lists("") {
		list := state.List(name)
		r.Entries += int64(list.Len())
		for e := state.Next(list, 0); e != nil; e = state.Next(list, e.Key) {
			if e.BodyBytes == 0 || !readBodies && e.BodyAt.Offset() != 0 {
				continue
			}
			if _, err := log.Read(e.BodyAt, e.BodyBytes); errors.Is(err, ErrDamaged) {
				r.Damaged[name] = append(r.Damaged[name], e.Key)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

type runsInMemory map[uint64][]byte

func (r runsInMemory) Run(id uint64) ([]byte, error)                 { return r[id], nil }
func (r runsInMemory) Rebuild(cause error) (*catalog.Catalog, error) { return nil, cause }

// readOnlyDisk needs no right to write, so that a disk which has turned read-only can be verified.
type readOnlyDisk struct{ Disk }

func (readOnlyDisk) Open(path string, _ bool) (journal.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return osdisk.File{File: file}, nil
}
