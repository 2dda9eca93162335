package journal

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/store/internal/record"
)

// remoteFile lets a scanner read another replica's file.
type remoteFile struct {
	File
	content io.ReaderAt
}

func (r remoteFile) ReadAt(data []byte, offset int64) (int, error) {
	return r.content.ReadAt(data, offset)
}

// Mended is what Mend did.
type Mended struct {
	// Patches is the number of records and headers that it wrote.
	Patches int
	// Broken is set if it knows of a record that nobody has intact.
	Broken bool
}

// Mend writes other replicas' records over those that are damaged or missing in a segment of a
// log that is not open. It trusts nothing that fails its checksum, so the others may be damaged too.
func (f Folder) Mend(salt record.Salt, number uint32, others []*io.SectionReader) (m Mended, err error) {
	if _, unreadable := f.probe(f.path(number)); unreadable != nil && len(others) > 0 {
		if err := f.Disk.Rename(f.path(number), f.path(number)+asideSuffix); err != nil {
			return m, err
		}
	}
	own, mirror := f.scan(f.path(number), salt, number, nil), f.scanMirror(salt, number)
	defer own.close()
	defer mirror.close()
	var sources []*scanner
	for _, other := range others {
		sources = append(sources, &scanner{file: remoteFile{content: other}, salt: salt, number: number, size: other.Size()})
	}
	var file File
	patch := func(data []byte, offset int64) {
		if file == nil && err == nil {
			file, err = f.Disk.Open(f.path(number), true)
		}
		if err == nil {
			_, err = file.WriteAt(data, offset)
			m.Patches++
		}
	}
	if m.Broken = !own.hasHeader(); m.Broken {
		for _, source := range sources {
			if m.Broken && source.hasHeader() {
				patch(source.peek(0, HeaderBytes), 0)
				m.Broken = false
			}
		}
	}
	next, _, _ := f.inspect(f.path(number+1), number+1)
	for offset := int64(HeaderBytes); err == nil; {
		h, _, ok := own.record(offset)
		for i := 0; i < len(sources) && !ok; i++ {
			if h, _, ok = sources[i].record(offset); ok {
				patch(sources[i].peek(offset, h.Bytes()), offset)
			}
		}
		if ok {
			offset += h.Bytes()
			continue
		}
		m.Broken = m.Broken || mirror.seek(offset) || next.salt == salt && offset < int64(next.previousBytes)
		if mirror.seek(offset + 1); mirror.offset == noRecord {
			break
		}
		m.Broken, offset = true, mirror.offset
	}
	if file != nil {
		err = errors.Join(cmp.Or(err, f.syncNamed(file)), file.Close())
	}
	for _, source := range sources {
		err = cmp.Or(err, source.err)
	}
	return m, cmp.Or(err, own.err)
}

func (s *scanner) hasHeader() bool {
	data := s.peek(0, HeaderBytes)
	return data != nil && bytes.Equal(data, segmentHeader{s.salt, s.number, binary.LittleEndian.Uint32(data[24:])}.encode())
}

// Begin makes an empty log that starts at a given segment, in a folder that has none.
func (f Folder) Begin(salt record.Salt, number uint32) error {
	file, err := f.create(segmentHeader{salt: salt, number: number})
	if err != nil {
		return err
	}
	return file.Close()
}

// Clear removes a log that is not open. With a suffix, it keeps the segments under
// names that end in it, in place of any that were kept under another.
func (f Folder) Clear(keepAs string) error {
	const keptInfix = segmentSuffix + ".before-"
	names, err := f.Disk.List(f.Dir)
	for _, name := range names {
		switch path := filepath.Join(f.Dir, name); {
		case keepAs != "" && strings.HasSuffix(name, segmentSuffix):
			err = errors.Join(err, f.Disk.Rename(path, strings.TrimSuffix(path, segmentSuffix)+keptInfix+keepAs))
		case strings.HasSuffix(name, segmentSuffix), strings.HasSuffix(name, mirrorSuffix),
			keepAs != "" && strings.Contains(name, keptInfix) && !strings.HasSuffix(name, keptInfix+keepAs):
			err = errors.Join(err, f.discard(path))
		}
	}
	return errors.Join(err, f.Disk.SyncDir(f.Dir))
}

// Reaches returns about how far the log in a folder goes, or 0 if there is none.
func (f Folder) Reaches() (record.Position, error) {
	numbers, err := f.numbers()
	if len(numbers) == 0 {
		return 0, err
	}
	last := numbers[len(numbers)-1]
	size, _ := f.probe(f.path(last))
	return record.At(last, size), err
}
