package journal

import (
	"errors"
	"math/rand/v2"

	"github.com/ferrymq/ferry/store/internal/record"
)

// Recovery reads a log back. It changes nothing on disk before Resume.
type Recovery struct {
	folder Folder
	// Salt is the store's identity, which is new if the folder has no segments.
	Salt record.Salt
	// Segments is what the folder holds. The last one has its file's size until Replay finds its end.
	Segments []Segment
	// TornBytes is how much Replay found after the last whole record, not counting zeros.
	// In a reused file that includes what is left of its former life.
	TornBytes int64
	// ReplayedBytes is the size of the records that Replay visited.
	ReplayedBytes int64

	unborn       uint32 // a last segment whose header was never completed, or 0
	syncedOffset int64  // how much of the last segment is known to have been synced
}

// Survey checks that the folder's segments form one log.
func Survey(folder Folder) (*Recovery, error) {
	numbers, err := folder.numbers()
	if err != nil {
		return nil, err
	}
	r := &Recovery{folder: folder, Salt: record.Salt(rand.Uint64())}
	for i, number := range numbers {
		if i > 0 && number != numbers[i-1]+1 {
			return nil, folder.damaged(numbers[i-1]+1, "the file is missing")
		}
		h, size, err := folder.inspect(number)
		if errors.Is(err, errBadHeader) {
			if i == len(numbers)-1 && size <= HeaderBytes && (i > 0 || number == 1) {
				r.unborn = number
				break
			}
			return nil, folder.damaged(number, "%v", err)
		} else if err != nil {
			return nil, err
		}
		if i > 0 {
			previous := &r.Segments[i-1]
			if h.salt != r.Salt {
				return nil, folder.damaged(number, "it belongs to another store")
			}
			if previous.Bytes < int64(h.previousBytes) {
				return nil, folder.damaged(previous.Number, "it has %d of its %d bytes", previous.Bytes, h.previousBytes)
			}
			previous.Bytes = int64(h.previousBytes)
		}
		r.Salt, r.Segments = h.salt, append(r.Segments, Segment{Number: number, Bytes: size})
	}
	return r, nil
}

// Start returns the position of the first record.
func (r *Recovery) Start() record.Position {
	if len(r.Segments) == 0 {
		return record.At(1, HeaderBytes)
	}
	return record.At(r.Segments[0].Number, HeaderBytes)
}

// Require reports damage unless the log reaches back to the given segment.
func (r *Recovery) Require(segment uint32) error {
	if segment < r.Start().Segment() {
		return r.folder.damaged(segment, "the file is missing")
	}
	return nil
}

// Replay visits every whole record from a position that is known to be synced.
// It calls finished at the end of each segment but the last.
func (r *Recovery) Replay(from record.Position, visit func(at record.Position, changes []byte) error, finished func(end record.Position) error) error {
	first := int(from.Segment() - r.Start().Segment())
	if first >= len(r.Segments) {
		if from == r.Start() {
			return nil
		}
		return r.folder.damaged(from.Segment(), "the file is missing")
	}
	if size := r.Segments[first].Bytes; size < from.Offset() {
		return r.folder.damaged(from.Segment(), "it has %d bytes, but %d were synced", size, from.Offset())
	}
	var s scanner
	for i := first; i < len(r.Segments); i++ {
		segment := &r.Segments[i]
		file, err := r.folder.Disk.Open(r.folder.path(segment.Number), false)
		if err != nil {
			return err
		}
		s = scanner{file: file, salt: r.Salt, segment: *segment, window: s.window[:0]}
		last := i == len(r.Segments)-1
		err = r.replaySegment(&s, max(from, record.At(segment.Number, HeaderBytes)).Offset(), last, visit)
		_ = file.Close()
		if err == nil && !last {
			err = finished(record.At(segment.Number, segment.Bytes))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Recovery) replaySegment(s *scanner, offset int64, last bool, visit func(record.Position, []byte) error) error {
	number := s.segment.Number
	r.syncedOffset = offset
	for {
		h, changes, ok := s.record(offset)
		if !ok {
			break
		}
		if err := visit(record.At(number, offset), changes); errors.Is(err, record.ErrMalformed) {
			return r.folder.damaged(number, "the record at byte %d makes no sense", offset)
		} else if err != nil {
			return err
		}
		r.syncedOffset = max(r.syncedOffset, int64(h.SyncedOffset))
		r.ReplayedBytes += h.Bytes()
		offset += h.Bytes()
	}
	damaged := offset < s.segment.Bytes
	if last {
		r.TornBytes, damaged = s.examineTail(offset)
		r.Segments[len(r.Segments)-1].Bytes = offset
	}
	if s.err == nil && damaged {
		return r.folder.damaged(number, "the record at byte %d was synced but fails its checksum", offset)
	}
	return s.err
}

// Resume cuts off a torn tail, makes what remains durable, and opens the log for more records.
func (r *Recovery) Resume(segmentBytes int64, isFull func(error) bool) (*Log, *Writer, error) {
	if err := r.folder.removeSpares(); err != nil {
		return nil, nil, err
	}
	if r.unborn != 0 {
		if err := r.folder.Remove(r.unborn); err != nil {
			return nil, nil, err
		}
	}
	var file File
	var err error
	if len(r.Segments) == 0 {
		r.Segments = []Segment{{Number: 1, Bytes: HeaderBytes}}
		file, err = r.folder.create(segmentHeader{salt: r.Salt, number: 1})
	} else {
		file, err = r.secureTail(isFull)
	}
	if err != nil {
		return nil, nil, err
	}
	last := r.Segments[len(r.Segments)-1]
	end := record.At(last.Number, last.Bytes)
	log := &Log{
		salt: r.Salt, segmentBytes: segmentBytes, segments: r.Segments,
		end: end, taken: end, written: end, reader: reader{folder: r.folder},
	}
	return log, &Writer{
		folder: r.folder, salt: r.Salt, segmentBytes: segmentBytes,
		file: file, end: end, synced: end, fileBytes: last.Bytes,
	}, nil
}

// secureTail writes the records that may be unsynced once more before it syncs
// them: after a failed fsync the kernel can hold them as clean pages, which
// read back well and which no later fsync would write.
func (r *Recovery) secureTail(isFull func(error) bool) (File, error) {
	last := r.Segments[len(r.Segments)-1]
	file, err := r.folder.Disk.Open(r.folder.path(last.Number), false)
	if err != nil {
		return nil, err
	}
	if last.Bytes == HeaderBytes {
		r.syncedOffset = 0 // no record shows that the header was synced
	}
	err = file.Truncate(last.Bytes)
	buffer := make([]byte, min(last.Bytes-r.syncedOffset, windowBytes))
	for offset := r.syncedOffset; offset < last.Bytes && err == nil; offset += windowBytes {
		data := buffer[:min(last.Bytes-offset, windowBytes)]
		if err = readFull(file, data, offset); err == nil {
			_, err = file.WriteAt(data, offset)
		}
	}
	// A full copy-on-write file system refuses even that, and the store must still open to be drained.
	if err == nil || isFull(err) {
		err = r.folder.syncNamed(file)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
