package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/ferrymq/ferry/store/internal/osdisk"
)

// What cannot be read counts as damage only if the rest of the disk can be read. A disk that
// is unavailable may come back with everything intact, and so its data must not be declared lost.

const sectorBytes = 4 << 10

// readOrZeroFill fills data, with zeros in place of the sectors that the disk cannot read.
func readOrZeroFill(file File, data []byte, offset int64) error {
	if err := readFull(file, data, offset); !osdisk.IsUnreadable(err) {
		return err
	}
	for len(data) > 0 {
		part := data[:min(int64(len(data)), sectorBytes-offset%sectorBytes)]
		if err := readFull(file, part, offset); osdisk.IsUnreadable(err) {
			clear(part)
		} else if err != nil {
			return err
		}
		data, offset = data[len(part):], offset+int64(len(part))
	}
	return nil
}

// lost reports whether an error of opening a file means that it has nothing more to give.
func lost(err error) bool { return errors.Is(err, fs.ErrNotExist) || osdisk.IsUnreadable(err) }

func cannotOpen(err error) string {
	errno, _ := errors.AsType[syscall.Errno](err)
	return "it cannot be opened: " + errno.Error()
}

// unreadableError returns the error if neither end of a file can be read, which is more than a bad sector.
func unreadableError(file File) error {
	size, _ := file.Size()
	one := make([]byte, 1)
	if err := readFull(file, one, 0); osdisk.IsUnreadable(err) && osdisk.IsUnreadable(readFull(file, one, max(size-1, 0))) {
		return err
	}
	return nil
}

// probe returns a file's size, and the error if damage or an absent disk keeps all of it from being read.
func (f Folder) probe(path string) (size int64, err error) {
	s := f.scan(path, 0, 0, nil)
	defer s.close()
	if s.size == 0 {
		return 0, s.unopenable
	}
	return s.size, unreadableError(s.file)
}

// checkReadable refuses a log of which no file can be read.
func (f Folder) checkReadable(numbers []uint32) error {
	var deaf []error
	for _, number := range numbers {
		for _, path := range []string{f.path(number), f.mirrorPath(number)} {
			if size, err := f.probe(path); err != nil {
				deaf = append(deaf, err)
			} else if size > 0 {
				return nil
			}
		}
	}
	if len(deaf) > 1 {
		return fmt.Errorf("no file of the log can be read, so check the disk: %w", deaf[0])
	}
	return nil
}

// mayBeTransient reports whether the error that makes a whole segment unreadable may be temporary.
func (u unsound) mayBeTransient(number uint32, err error) bool {
	return err != nil && !osdisk.IsCorrupt(err) && !u[number]
}

// unsound is the segments that were damaged at the start, when the disk itself did answer.
type unsound map[uint32]bool

// checkPresent comes after reading that would have taken a disk which is unavailable for zeros.
func (u unsound) checkPresent(f Folder, number uint32) error {
	if _, err := f.probe(f.path(number)); u.mayBeTransient(number, err) {
		return fmt.Errorf("read %s: %w", SegmentName(number), err)
	}
	return nil
}

// discard removes a file. One that is too damaged to be opened may not go either, and is left to a check of the file system.
func (f Folder) discard(path string) error {
	err := f.Disk.Remove(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s := f.scan(path, 0, 0, nil)
	if s.close(); s.unopenable != nil {
		return nil
	}
	return err
}
