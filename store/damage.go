package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	// damageKey holds the damage found so far. Keys does not list it.
	damageKey = "\x00damage"
	// maxDamage bounds that record. The oldest entries are dropped first.
	maxDamage = 256
	// keptAside is how many damaged segments are kept once the log is done with them.
	keptAside = 4
)

// Damage is what was found wrong with one file of the log.
type Damage struct {
	File    string
	Problem string
	// Incomplete is set if changes may have been lost with it, and not only bodies: entries
	// and values may then be missing without a trace, and removed ones may be back.
	Incomplete bool
	// Found is when, on the age clock. Verify leaves it zero.
	Found time.Duration
}

type damageRecord struct {
	journal.Fault
	at time.Duration
}

func damageOf(fault journal.Fault, at time.Duration) Damage {
	return Damage{File: journal.SegmentName(fault.Segment), Problem: fault.What, Incomplete: fault.Gap, Found: at}
}

// Damage returns what the store has found, including before restarts, oldest first.
func (tx *Tx) Damage() (all []Damage) {
	for _, f := range tx.store.findings {
		all = append(all, damageOf(f.Fault, f.at))
	}
	return all
}

// Incomplete reports whether Open found damage that lost changes, so that values and lists may disagree.
func (tx *Tx) Incomplete() bool { return tx.store.incomplete }

// Damaged returns the entries of a list whose bodies were lost to the damage found so far. It costs nothing if there is none.
func (tx *Tx) Damaged(list *List) (damaged []Entry) {
	s := tx.store
	if len(s.findings) == 0 {
		return nil
	}
	for entry, ok := tx.Next(list, 0); ok; entry, ok = tx.Next(list, entry.Key) {
		if at := entry.Body.at; at.Offset() == 0 || at.Segment() < s.floor || s.damageIn(at.Segment()) >= 0 {
			if _, err := tx.Read(entry.Body); errors.Is(err, ErrDamaged) {
				damaged = append(damaged, entry)
			}
		}
	}
	return damaged
}

func (s *Store) damageIn(segment uint32) int {
	return slices.IndexFunc(s.findings, func(f damageRecord) bool { return f.Segment == segment })
}

// readBody is the log's Read, with damage noted. Any other error fails the store.
func (s *Store) readBody(at record.Position, size uint32) ([]byte, error) {
	data, err := s.log.Read(at, size)
	if err == nil {
		return data, nil
	}
	if fault, ok := errors.AsType[journal.Fault](err); ok {
		if s.recordFaultLocked(fault); s.replica != nil && s.err() != nil {
			return nil, s.err() // the body is not lost: another replica has it
		}
	} else if !errors.Is(err, ErrDamaged) {
		s.fail(err)
	}
	return nil, err
}

// checkLastFileLocked notices a segment that was removed while it is written, so that no more goes into it.
func (s *Store) checkLastFileLocked() {
	number := s.synced.Segment()
	if number != s.log.End().Segment() {
		return
	}
	if file, err := s.disk.Open(filepath.Join(s.folder.Dir, journal.SegmentName(number)), false); err == nil {
		_ = file.Close() // nothing was written through it
	} else if errors.Is(err, fs.ErrNotExist) {
		s.recordFaultLocked(journal.Fault{Segment: number, What: "the file is missing"})
	}
}

// recordFaultLocked records damage permanently.
func (s *Store) recordFaultLocked(fault journal.Fault) {
	if s.replica != nil && s.replica.interceptFaultLocked(fault) {
		return
	}
	if i := s.damageIn(fault.Segment); i >= 0 {
		if s.findings[i].Gap || !fault.Gap {
			return
		}
		s.findings = slices.Delete(s.findings, i, i+1)
	}
	s.logger.Error("the log is damaged; what is intact is kept", "dir", s.folder.Dir,
		"file", journal.SegmentName(fault.Segment), "problem", fault.What, "changes_lost", fault.Gap)
	s.findings = append(s.findings[max(len(s.findings)-maxDamage+1, 0):], damageRecord{fault, s.clock.now()})
	if fault.Segment == s.log.End().Segment() {
		s.log.Roll()
	}
	var encoded []byte
	for _, f := range s.findings {
		gap := byte(0)
		if f.Gap {
			gap = 1
		}
		encoded = binary.AppendUvarint(binary.AppendUvarint(append(encoded, gap), uint64(f.Segment)), uint64(f.at.Milliseconds()))
		encoded = varint.AppendBytes(encoded, f.What)
	}
	s.tx.Put(damageKey, encoded)
}

func readDamageRecords(encoded []byte) (all []damageRecord) {
	for f := varint.NewReader(encoded); f.More(); {
		gap, segment, at := f.Byte() == 1, uint32(f.Uint()), time.Duration(f.Uint())*time.Millisecond
		if what := f.Bytes(varint.NoLimit); f.Err() == nil {
			all = append(all, damageRecord{journal.Fault{Segment: segment, What: string(what), Gap: gap}, at})
		}
	}
	return all
}
