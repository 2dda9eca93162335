// Package journal keeps the log's segment files. Log is the side in memory,
// which takes records and serves bodies; Writer is the side that moves them to
// disk; Recovery reads them back. None of them locks: each has one owner.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	// Version is the format of the whole folder. Every format keeps the names of
	// segments, and the magic and version at their start.
	Version = 1
	// HeaderBytes is the size of a segment's header.
	HeaderBytes = 32

	magic         = "FERRYLOG"
	segmentSuffix = ".log"
	// maxVersion is the highest number that is taken for a format without a checksum to back it.
	maxVersion = 255
)

var (
	// ErrNewerFormat reports a folder written by a later release.
	ErrNewerFormat = errors.New("the store was written by a newer release of Ferry")
	// ErrDamaged reports that data which had reached the disk is missing or changed.
	ErrDamaged = errors.New("the store is damaged")

	errBadHeader = errors.New("its header is unreadable")
)

// File is an open segment.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// Disk is the part of a file system that the log needs.
type Disk interface {
	List(dir string) ([]string, error)
	Open(path string, create bool) (File, error)
	Remove(path string) error
	Rename(from, to string) error
	SyncDir(dir string) error
}

// Folder is where the segments are.
type Folder struct {
	Disk Disk
	Dir  string
}

// SegmentName returns the name of a segment's file.
func SegmentName(number uint32) string { return fmt.Sprintf("%010d%s", number, segmentSuffix) }

func (f Folder) path(number uint32) string { return filepath.Join(f.Dir, SegmentName(number)) }

func (f Folder) numbers() ([]uint32, error) {
	names, err := f.Disk.List(f.Dir)
	var numbers []uint32
	for _, name := range names {
		if stem, ok := strings.CutSuffix(name, mirrorSuffix); ok {
			name = stem + segmentSuffix
		}
		n, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 32)
		if err == nil && n > 0 && name == SegmentName(uint32(n)) {
			numbers = append(numbers, uint32(n))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), err
}

// Remove deletes the oldest segment, durably, so that a power cut cannot leave a gap in the log.
func (f Folder) Remove(number uint32) error {
	if err := f.discard(f.path(number)); err != nil {
		return err
	}
	return f.Disk.SyncDir(f.Dir)
}

// CheckVersion refuses a folder of a newer format without writing to it or
// locking it. It leaves every other complaint to Survey.
func (f Folder) CheckVersion() error {
	numbers, _ := f.numbers()
	for _, number := range numbers[max(0, len(numbers)-2):] {
		if _, _, err := f.inspect(f.path(number), number); errors.Is(err, ErrNewerFormat) {
			return err
		}
	}
	return nil
}

type segmentHeader struct {
	salt          record.Salt
	number        uint32
	previousBytes uint32 // where the records of the segment before end
}

func (h segmentHeader) encode() []byte {
	out := binary.LittleEndian.AppendUint32([]byte(magic), Version)
	out = binary.LittleEndian.AppendUint64(out, uint64(h.salt))
	out = binary.LittleEndian.AppendUint32(out, h.number)
	out = binary.LittleEndian.AppendUint32(out, h.previousBytes)
	return binary.LittleEndian.AppendUint32(out, record.Checksum(out))
}

// inspect returns the header and the size of a segment or its mirror.
func (f Folder) inspect(path string, number uint32) (h segmentHeader, size int64, err error) {
	file, err := f.Disk.Open(path, false)
	if err != nil {
		return h, 0, err
	}
	defer func() { _ = file.Close() }()
	if size, err = file.Size(); err != nil {
		return h, 0, err
	}
	if size < HeaderBytes {
		return h, size, errBadHeader
	}
	data := make([]byte, HeaderBytes)
	if err := readOrZeroFill(file, data, 0); err != nil {
		return h, size, err
	}
	version := binary.LittleEndian.Uint32(data[8:])
	intact := binary.LittleEndian.Uint32(data[28:]) == record.Checksum(data[:28])
	// A later format may have another checksum. But a lone header with a wrong
	// one is torn, and one that would be right for this format has a damaged version.
	binary.LittleEndian.PutUint32(data[8:], Version)
	plausible := size > HeaderBytes && version <= maxVersion && binary.LittleEndian.Uint32(data[28:]) != record.Checksum(data[:28])
	if string(data[:8]) == magic && version > Version && (intact || plausible) {
		return h, size, fmt.Errorf("%w: %s has format %d and this release reads %d; run the newer release",
			ErrNewerFormat, path, version, Version)
	}
	h = segmentHeader{
		salt:          record.Salt(binary.LittleEndian.Uint64(data[12:])),
		number:        binary.LittleEndian.Uint32(data[20:]),
		previousBytes: binary.LittleEndian.Uint32(data[24:]),
	}
	if !intact || string(data[:8]) != magic || version != Version || h.number != number {
		return h, size, errBadHeader
	}
	return h, size, nil
}

// readFull fills data, allowing for the io.EOF that a reader may return with the last byte.
func readFull(file File, data []byte, offset int64) error {
	if n, err := file.ReadAt(data, offset); n < len(data) {
		return err
	}
	return nil
}
