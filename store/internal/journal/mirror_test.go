package journal

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/store/internal/record"
)

// stillDisk is files that can only be read.
type stillDisk struct {
	Disk
	files map[string][]byte
}

type stillFile struct {
	File
	data []byte
}

func (f stillFile) ReadAt(into []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(into, offset)
}
func (f stillFile) Size() (int64, error) { return int64(len(f.data)), nil }
func (f stillFile) Close() error         { return nil }

func (d stillDisk) List(string) ([]string, error) { return slices.Collect(maps.Keys(d.files)), nil }

func (d stillDisk) Open(path string, _ bool) (File, error) {
	if data, ok := d.files[path]; ok {
		return stillFile{data: data}, nil
	}
	return nil, fs.ErrNotExist
}

// Whatever a segment and its mirror hold, replay ends, and gives only changes that were written, in order.
func FuzzReplay(f *testing.F) {
	const salt = record.Salt(7)
	header := segmentHeader{salt: salt, number: 1}.encode()
	segment, mirrored, written := bytes.Clone(header), bytes.Clone(header), map[record.Position]string{}
	for _, changes := range []string{"one", "two", "three"} {
		at, frame := record.At(1, int64(len(segment))), make([]byte, record.HeaderBytes)
		salt.Describe(frame, at, 0, []byte(changes))
		salt.Stamp(frame, at, at.Offset())
		segment, mirrored, written[at] = append(append(segment, frame...), changes...), appendMirrored(mirrored, at.Offset(), frame, []byte(changes)), changes
	}
	f.Add(segment, mirrored)
	f.Add(segment[:60], mirrored)
	f.Add(make([]byte, 200), mirrored[:70])
	f.Add(slices.Concat(segment[:40], []byte{1}, segment[41:]), []byte{})
	f.Fuzz(func(t *testing.T, segment, mirrored []byte) {
		r, err := Survey(Folder{Disk: stillDisk{files: map[string][]byte{"0000000001.log": segment, "0000000001.copy": mirrored}}})
		if err != nil {
			return // it passes for a newer format
		}
		var last record.Position
		if err := r.Replay(r.Start(), func(at record.Position, changes []byte) error {
			if at <= last || r.Salt == salt && written[at] != string(changes) {
				t.Errorf("got %q at %v, after %v", changes, at, last)
			}
			last = at
			return nil
		}, nil); err != nil {
			t.Fatal(err)
		}
	})
}
