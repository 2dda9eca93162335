package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

// A frame's header is the replica's id (8 bytes), the file's sequence number (8), the length of the
// payload (8), its checksum (4), and a checksum of all that and the frame's offset (4).
const (
	headerBytes = 32
	// Frames start at multiples of alignBytes, which makes looking for them quick.
	alignBytes  = 64
	bufferBytes = 1 << 20
	// Small frames are written into zeros laid down ahead, as in a segment.
	paddingBytes = 256 << 10
	// blankBytes is more than the first frame of a replica that has no group.
	blankBytes = 512
	// voteBytes are kept after the last entries, for some tens of frames without any.
	voteBytes = 4 << 10
)

// ErrDamaged reports that a log has lost some of what it had synced.
var ErrDamaged = errors.New("the Raft log is damaged")

// errNoRoom marks a frame that found no space before its fsync, so that another can take its place.
var errNoRoom = errors.New("no room")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type header struct {
	id, sequence, bytes uint64
	sum                 uint32
}

func (h header) encode(offset int64) []byte {
	out := make([]byte, 0, headerBytes)
	for _, field := range [...]uint64{h.id, h.sequence, h.bytes} {
		out = binary.LittleEndian.AppendUint64(out, field)
	}
	out = binary.LittleEndian.AppendUint32(out, h.sum)
	return binary.LittleEndian.AppendUint32(out, crc32.Update(uint32(offset/alignBytes)+1, castagnoli, out))
}

func readHeader(data []byte, offset int64) (h header, ok bool) {
	if int64(len(data))-offset < headerBytes {
		return h, false
	}
	data = data[offset:][:headerBytes]
	h = header{binary.LittleEndian.Uint64(data), binary.LittleEndian.Uint64(data[8:]), binary.LittleEndian.Uint64(data[16:]), binary.LittleEndian.Uint32(data[24:])}
	return h, bytes.Equal(data, h.encode(offset))
}

// readFrame returns the payload of the frame at an offset, if it is whole.
func readFrame(data []byte, offset int64) (h header, payload []byte, ok bool) {
	if h, ok = readHeader(data, offset); !ok || h.bytes > uint64(int64(len(data))-offset-headerBytes) {
		return h, nil, false
	}
	payload = data[offset+headerBytes:][:h.bytes]
	return h, payload, record.Checksum(payload) == h.sum
}

func align(offset int64) int64 { return (offset + alignBytes - 1) / alignBytes * alignBytes }

// AppendEntryHeader encodes all of an entry but its data, which must follow.
func AppendEntryHeader(dst []byte, e *raftpb.Entry) []byte {
	return varint.Append(dst, e.GetIndex(), e.GetTerm(), uint64(e.GetType()), uint64(len(e.GetData())))
}

// ReadEntries decodes entries until the reader ends. Their data is part of the reader's.
func ReadEntries(f *varint.Reader) (entries []*raftpb.Entry) {
	for f.More() {
		e := &raftpb.Entry{Index: new(f.Uint()), Term: new(f.Uint()), Type: new(raftpb.EntryType(f.Byte()))}
		e.Data = f.Bytes(varint.NoLimit)
		entries = append(entries, e)
	}
	return entries
}

// writeFrame writes and syncs one frame, with the whole state if it is the file's first.
// In a later frame, an entry with index 0 stands for a new Local.
func (l *Log) writeFrame(f *logFile, entries []*raftpb.Entry, commit uint64) error {
	h, at := header{id: l.ID, sequence: f.sequence}, f.offset
	out := append(l.buffer[:0], make([]byte, headerBytes)...)
	out = varint.Append(out, l.Writes+1, uint64(l.HeardMillis), l.Term, l.Vote, commit)
	if f.offset == 0 {
		out = varint.AppendBytes(varint.Append(varint.AppendBytes(out, l.Local), l.Snapshot.Index, l.Snapshot.Term), l.Snapshot.Data)
	}
	// write leaves the header for last, unless this is all of the frame.
	write := func(last bool, zeros int) error {
		// A first frame must not be whole if there is no room for the zeros, or it would pass for the state.
		payload, whole := out, last && at == f.offset && (at > 0 || zeros == 0)
		if at == f.offset {
			payload = out[headerBytes:]
		}
		h.bytes, h.sum = h.bytes+uint64(len(payload)), crc32.Update(h.sum, castagnoli, payload)
		if whole {
			copy(out, h.encode(f.offset))
		}
		out = append(out, make([]byte, zeros)...)
		_, err := f.file.WriteAt(out, at)
		if at, out = at+int64(len(out)), out[:0]; err == nil && last && !whole {
			_, err = f.file.WriteAt(h.encode(f.offset), f.offset)
		}
		if osdisk.IsFull(err) {
			_ = f.file.Truncate(f.size) // the store may need what half a frame has taken
			return fmt.Errorf("%w: %w", errNoRoom, err)
		}
		return err
	}
	for _, e := range entries {
		if len(out) >= bufferBytes {
			if err := write(false, 0); err != nil {
				return err
			}
		}
		out = append(AppendEntryHeader(out, e), e.GetData()...)
	}
	end, zeros := at+int64(len(out)), 0
	if len(entries) > 0 && entries[len(entries)-1].GetIndex() > 0 && end+voteBytes > f.size {
		zeros = voteBytes
	}
	err := write(true, zeros)
	if l.buffer = out; err != nil {
		return err
	}
	if at > f.size {
		if f.size = at; f.offset > 0 && h.bytes < paddingBytes/16 {
			n, _ := f.file.WriteAt(make([]byte, min(paddingBytes, l.fileBytes/8)), at) // only a speed-up
			f.size += int64(n)
		}
	}
	f.offset = align(end)
	return f.file.Sync()
}

// Open reads the log in a folder, and changes nothing. If there is none, its ID is 0. With
// ErrDamaged it also returns a log, whose state is what could be read, and must not be voted with.
func Open(folder journal.Folder, fileBytes int64) (*Log, error) {
	l := &Log{folder: folder, fileBytes: fileBytes, restart: true}
	var files [2][]byte
	lost := false
	for i := range files {
		var err error
		if files[i], err = l.readFile(uint64(i)); errors.Is(err, fs.ErrNotExist) || osdisk.IsCorrupt(err) {
			lost = true
		} else if err != nil {
			return nil, err
		}
	}
	if !l.load(files) || lost && l.ID != 0 {
		return l, ErrDamaged
	}
	return l, nil
}

func (l *Log) readFile(sequence uint64) ([]byte, error) {
	file, err := l.open(sequence, false)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // nothing was written through it
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, 0, size))
}

// load takes the state from the files' contents, and reports whether they are sound.
func (l *Log) load(files [2][]byte) bool {
	for i, data := range files {
		if h, _, ok := readFrame(data, 0); ok && h.sequence%2 == uint64(i) && h.sequence > l.sequence {
			l.ID, l.sequence = h.id, h.sequence
		}
	}
	if l.tried = l.sequence; l.ID == 0 {
		return len(files[0])+len(files[1]) < blankBytes
	}
	var last, end int64
	for {
		h, payload, ok := readFrame(files[l.sequence%2], end)
		if !ok || h.id != l.ID || h.sequence != l.sequence {
			break
		}
		f := varint.NewReader(payload)
		l.Writes, l.HeardMillis, l.Term, l.Vote, l.Commit = f.Uint(), int64(f.Uint()), f.Uint(), f.Uint(), f.Uint()
		if end == 0 {
			l.Local = bytes.Clone(f.Bytes(varint.NoLimit))
			l.Snapshot = Snapshot{Index: f.Uint(), Term: f.Uint(), Data: bytes.Clone(f.Bytes(varint.NoLimit))}
		}
		entries := ReadEntries(f)
		if len(entries) > 0 && entries[0].GetIndex() == 0 {
			l.Local, entries = bytes.Clone(entries[0].Data), entries[1:]
		}
		if l.commit = l.Commit; f.Err() != nil || !l.append(entries) {
			return false
		}
		last, end = end, align(end+headerBytes+int64(h.bytes))
	}
	// A frame is written only once the one before it is synced, so a later frame proves that this is no torn end.
	for _, data := range files {
		for offset := int64(0); offset+headerBytes <= int64(len(data)); offset += alignBytes {
			if binary.LittleEndian.Uint64(data[offset:]) != l.ID {
				continue
			}
			h, ok := readHeader(data, offset)
			if ok && (h.sequence == l.sequence && offset > end || h.sequence > l.sequence && offset > 0) {
				return false
			} else if ok {
				l.tried = max(l.tried, h.sequence)
			}
		}
	}
	l.term, l.vote, l.otherSize = l.Term, l.Vote, int64(len(files[(l.sequence+1)%2]))
	l.offset, l.size = end, int64(len(files[l.sequence%2]))
	l.lastFrame = bytes.Clone(files[l.sequence%2][last:min(end, l.size)])
	return true
}

// resume goes on in the file that was loaded, for a disk with no room to start the other. Its last
// frame is written once more, since the kernel may still show one whose fsync failed.
func (l *Log) resume() (err error) {
	frame := l.lastFrame
	if l.file, err = l.open(l.sequence, false); err != nil {
		l.file = nil
		return err
	}
	if _, err = l.file.WriteAt(frame, l.offset-align(int64(len(frame)))); err == nil {
		err = errors.Join(l.file.Sync(), l.folder.Disk.SyncDir(l.folder.Dir))
	}
	if err != nil {
		l.Close()
		return err
	}
	l.lastFrame, l.restart = nil, false
	return nil
}
