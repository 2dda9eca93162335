package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"

	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

// maxMissingSegments is how far from the log a file without an intact header may be numbered, and still be part of it.
const maxMissingSegments = 1 << 12

// Fault is damage to one segment.
type Fault struct {
	Segment uint32
	What    string
	// Gap is set if changes were lost, and not only bodies.
	Gap bool
}

func (f Fault) Error() string {
	return fmt.Sprintf("%v: %s: %s", ErrDamaged, SegmentName(f.Segment), f.What)
}
func (f Fault) Unwrap() error { return ErrDamaged }

// Recovery reads a log back, as far as it can be. It changes nothing on disk before Resume.
type Recovery struct {
	folder Folder
	// Salt is the store's identity. It is new unless Identified.
	Salt       record.Salt
	Identified bool
	// Segments is the log, missing files included. The last has its file's size until Replay finds its end.
	Segments []Segment
	// Faults has one element for each damaged segment.
	Faults []Fault
	// TornBytes is how much Replay found after the last whole record, not counting zeros.
	// In a reused file that includes what is left of its previous contents.
	TornBytes int64
	// ReplayedBytes is the size of the records that Replay visited.
	ReplayedBytes int64

	openEnded      map[uint32]bool // no later header says where these end
	lastHeader     segmentHeader
	mirrorBytes    int64
	incompleteLast uint32 // a last segment whose header was never completed, or 0
	uncut          bool   // the disk was too full to cut off a torn tail
	syncedOffset   int64  // how much of the last segment is known to have been synced
}

// Note adds a fault to a list with one for each segment, and reports whether that changed the list.
func Note(faults []Fault, fault Fault) (_ []Fault, changed bool) {
	switch i := slices.IndexFunc(faults, func(f Fault) bool { return f.Segment == fault.Segment }); {
	case i < 0:
		return append(faults, fault), true
	case fault.Gap && !faults[i].Gap:
		faults[i].Gap = true
		return faults, true
	}
	return faults, false
}

func (r *Recovery) fault(number uint32, gap bool, format string, args ...any) {
	r.Faults, _ = Note(r.Faults, Fault{Segment: number, What: fmt.Sprintf(format, args...), Gap: gap})
}

// fileHeader is what the start of one file shows.
type fileHeader struct {
	header segmentHeader
	size   int64
	err    error
}

// Survey finds which segments make up the log, and what is plainly wrong with them.
func Survey(folder Folder) (*Recovery, error) {
	numbers, err := folder.numbers()
	if err != nil {
		return nil, err
	}
	r := &Recovery{folder: folder, Salt: record.Salt(rand.Uint64()), openEnded: map[uint32]bool{}}
	seen, votes := make([][2]fileHeader, len(numbers)), map[record.Salt]int{}
	for i, number := range numbers {
		for j, path := range []string{folder.path(number), folder.mirrorPath(number)} {
			s := &seen[i][j]
			switch s.header, s.size, s.err = folder.inspect(path, number); {
			case s.err == nil:
				if votes[s.header.salt]++; votes[s.header.salt] > votes[r.Salt] {
					r.Salt, r.Identified = s.header.salt, true
				}
			case !errors.Is(s.err, errBadHeader) && !lost(s.err):
				return nil, s.err
			}
		}
	}
	if !r.Identified {
		if err := folder.checkReadable(numbers); err != nil {
			return nil, err
		}
	}
	for i, number := range numbers {
		own, mirrored := seen[i][0], seen[i][1]
		r.mirrorBytes += mirrored.size
		if len(r.Segments) == 0 && i < len(numbers)-1 && lost(own.err) && lost(mirrored.err) {
			continue // freed, but it could not be removed; or else ReachBack reports it
		}
		if i == len(numbers)-1 && (len(r.Segments) > 0 || number == 1) && errors.Is(own.err, errBadHeader) && own.size <= HeaderBytes && errors.Is(mirrored.err, fs.ErrNotExist) {
			r.incompleteLast = number
			break
		}
		r.admit(number, own, mirrored)
	}
	return r, nil
}

func (r *Recovery) admit(number uint32, own, mirrored fileHeader) {
	ours := func(s fileHeader) bool { return s.err == nil && s.header.salt == r.Salt }
	if n := len(r.Segments); n > 0 {
		if !ours(own) && !ours(mirrored) && number-r.Segments[n-1].Number > maxMissingSegments {
			return
		}
		r.Reach(number - 1)
	}
	switch {
	case errors.Is(own.err, fs.ErrNotExist):
		r.fault(number, false, "the file is missing")
	case osdisk.IsUnreadable(own.err):
		r.fault(number, false, "%s", cannotOpen(own.err))
	case own.err != nil:
		r.fault(number, false, "%v", own.err)
	case !ours(own):
		r.fault(number, false, "it belongs to another store")
	}
	if r.lastHeader = own.header; !ours(own) {
		r.lastHeader = mirrored.header
	}
	if n := len(r.Segments); n > 0 && (ours(own) || ours(mirrored)) {
		previous, end := &r.Segments[n-1], int64(r.lastHeader.previousBytes)
		if previous.Bytes < end {
			r.fault(previous.Number, false, "it has %d of its %d bytes", previous.Bytes, end)
		}
		previous.Bytes = end
		delete(r.openEnded, previous.Number)
	}
	r.Segments, r.openEnded[number] = append(r.Segments, Segment{Number: number, Bytes: own.size}), true
}

// Start returns the position of the first record.
func (r *Recovery) Start() record.Position {
	if len(r.Segments) == 0 {
		return record.At(1, HeaderBytes)
	}
	return record.At(r.Segments[0].Number, HeaderBytes)
}

// Reach lengthens the log, with missing segments, to one that is known to have existed.
func (r *Recovery) Reach(number uint32) {
	next := number
	if n := len(r.Segments); n > 0 {
		next = r.Segments[n-1].Number + 1
	}
	for ; next <= number; next++ {
		r.Segments, r.openEnded[next] = append(r.Segments, Segment{Number: next, Bytes: HeaderBytes}), true
		r.fault(next, false, "the file is missing")
	}
	if r.incompleteLast <= number {
		r.incompleteLast = 0
	}
}

// DropFreed takes out the segments before the floor if a gap follows one of them, and reports whether it did. Such
// a file was freed long ago and has come back. The removals of its entries are gone, so Replay must be run again.
func (r *Recovery) DropFreed(floor uint32) bool {
	if !slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Gap && f.Segment < floor }) {
		return false
	}
	r.Segments = slices.DeleteFunc(r.Segments, func(s Segment) bool { return s.Number < floor })
	r.Faults = slices.DeleteFunc(r.Faults, func(f Fault) bool { return f.Segment < floor })
	r.ReplayedBytes = 0
	return true
}

// ReachBack is Reach at the start of the log, after Replay. With gap, nothing knows the segments' changes.
func (r *Recovery) ReachBack(number uint32, gap bool) {
	var missing []Segment
	for ; number < r.Start().Segment(); number++ {
		missing = append(missing, Segment{Number: number, Bytes: HeaderBytes})
		r.fault(number, gap, "the file is missing")
	}
	r.Segments = append(missing, r.Segments...)
}
