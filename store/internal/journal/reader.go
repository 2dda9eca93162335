package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/ferrymq/ferry/store/internal/osdisk"
	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	minBlockBytes = 8 << 10
	maxBlockBytes = 256 << 10
	maxBlocks     = 32
	maxOpenFiles  = 16
	maxLargeBytes = 64 << 20
)

// ErrClosed reports the use of a closed store.
var ErrClosed = errors.New("the store is closed")

type openFile struct {
	number uint32
	file   File
}

// reader fetches bodies that have left the tail.
type reader struct {
	folder  Folder
	blocks  []span     // most recently used first
	files   []openFile // oldest first
	large   largeBodies
	closed  bool
	unsound unsound

	slowFor int // how many more reads count as slow
}

// largeBodies are those read recently that do not fit a block. Without them each
// list that shares such a body would read it again, and hold a copy of its own.
type largeBodies struct {
	bodies []span // oldest first
	bytes  int
}

func (c *largeBodies) find(at record.Position) []byte {
	for _, body := range c.bodies {
		if body.at == at {
			return body.data
		}
	}
	return nil
}

// add keeps the newest body whatever its size.
func (c *largeBodies) add(at record.Position, body []byte) {
	for c.bytes += len(body); c.bytes > maxLargeBytes && len(c.bodies) > 0; {
		c.bytes -= len(c.bodies[0].data)
		c.bodies = slices.Delete(c.bodies, 0, 1)
	}
	c.bodies = append(c.bodies, span{at: at, data: body})
}

// HoldsLargeBodies reports whether TrimCaches has any to release.
func (l *Log) HoldsLargeBodies() bool { return l.reader.large.bytes > 0 }

// Nowhere is the position, in the last segment, that stands for a body which was lost.
func (l *Log) Nowhere() record.Position { return record.At(l.Begin(), 0) }

// Read returns a body, which is never changed afterwards. New damage is reported as a Fault, and known damage as ErrDamaged.
func (l *Log) Read(at record.Position, size uint32) ([]byte, error) {
	if at.Offset() == 0 {
		return nil, ErrDamaged
	}
	framedBytes := record.BodyHeaderBytes + int(size)
	if l.inTail(at) {
		chunk := l.tail[l.chunkAfter(at)]
		start := int(at - chunk.at)
		return chunk.data[start+record.BodyHeaderBytes : start+framedBytes : start+framedBytes], nil
	}
	large := framedBytes > maxBlockBytes
	if large {
		if body := l.reader.large.find(at); body != nil {
			return body, nil
		}
	}
	limit, found := l.readLimit(at)
	if !found {
		return nil, ErrDamaged // an entry whose removal was lost
	}
	data, err := l.reader.fetch(at, framedBytes, limit)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, Fault{Segment: at.Segment(), What: "the file is missing"}
	case errors.Is(err, ErrDamaged):
		return nil, err
	case errors.Is(err, io.EOF):
		return nil, Fault{Segment: at.Segment(), What: fmt.Sprintf("it ends before the body at byte %d does", at.Offset())}
	case err != nil:
		return nil, fmt.Errorf("read the body at %v: %w", at, err)
	}
	body, ok := l.salt.ReadBody(data, at)
	if !ok || len(body) != int(size) {
		return nil, Fault{Segment: at.Segment(), What: fmt.Sprintf("the body at byte %d fails its checksum", at.Offset())}
	}
	if large {
		l.reader.large.add(at, body)
	}
	return body, nil
}

// Close closes the files that were opened for reading.
func (l *Log) Close() {
	for len(l.reader.files) > 0 {
		l.reader.release(l.reader.files[0].number)
	}
	l.reader.closed = true
}

func (l *Log) inTail(at record.Position) bool {
	return len(l.tail) > 0 && at >= l.tail[0].at && at < l.end
}

// readLimit is where the written part of a position's segment ends.
func (l *Log) readLimit(at record.Position) (limit record.Position, found bool) {
	segments := l.Segments()
	index := at.Segment() - segments[0].Number
	if index >= uint32(len(segments)) {
		return 0, false
	}
	return min(record.At(at.Segment(), segments[index].Bytes), l.written), true
}

// fetch returns size bytes.
func (r *reader) fetch(at record.Position, size int, limit record.Position) ([]byte, error) {
	if data := r.find(at, size); data != nil {
		return data, nil
	}
	d, err := r.plan(at, size, minBlockBytes, limit)
	if osdisk.IsUnreadable(err) && !r.unsound.mayBeTransient(at.Segment(), err) {
		return nil, Fault{Segment: at.Segment(), What: cannotOpen(err)}
	} else if err != nil {
		return nil, err
	}
	if d.Run(); osdisk.IsUnreadable(d.err) && !r.unsound.mayBeTransient(at.Segment(), unreadableError(d.file)) {
		// The disk is there, so this is a bad sector. It may lie only in what was read ahead.
		data := make([]byte, size)
		return data, readOrZeroFill(d.file, data, at.Offset())
	} else if d.err != nil {
		return nil, d.err
	}
	r.keep(d)
	return d.data[:size], nil
}

func (r *reader) find(at record.Position, size int) []byte {
	end := at + record.Position(size)
	for i, block := range r.blocks {
		if at >= block.at && end <= block.end() {
			copy(r.blocks[1:], r.blocks[:i])
			r.blocks[0] = block
			return block.data[at-block.at : end-block.at]
		}
	}
	return nil
}

// walkedFrom returns the index of the block that a read follows on from, or -1.
func (r *reader) walkedFrom(at record.Position) int {
	return slices.IndexFunc(r.blocks, func(block span) bool { return at >= block.at && at <= block.end()+minBlockBytes })
}

// plan reads ahead, never past limit, and the further the longer a walk goes on.
func (r *reader) plan(at record.Position, size, ahead int, limit record.Position) (*Load, error) {
	file, err := r.open(at.Segment())
	if err != nil {
		return nil, err
	}
	if at+record.Position(size) > limit {
		return nil, io.EOF
	}
	if i := r.walkedFrom(at); i >= 0 {
		ahead = min(max(2*len(r.blocks[i].data), ahead), maxBlockBytes)
	}
	return &Load{file: file, at: at, size: size, bytes: max(size, int(min(record.Position(ahead), limit-at)))}, nil
}

func (r *reader) open(number uint32) (File, error) {
	if r.closed {
		return nil, ErrClosed
	}
	for _, f := range r.files {
		if f.number == number {
			return f.file, nil
		}
	}
	if len(r.files) == maxOpenFiles {
		r.release(r.files[0].number)
	}
	file, err := r.folder.Disk.Open(r.folder.path(number), false)
	if (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)) && len(r.files) > 0 {
		r.release(r.files[0].number)
		return r.open(number)
	} else if err == nil {
		r.files = append(r.files, openFile{number, file})
	}
	return file, err
}

func (r *reader) release(number uint32) {
	if i := slices.IndexFunc(r.files, func(f openFile) bool { return f.number == number }); i >= 0 {
		_ = r.files[i].file.Close() // nothing was written through it
		r.files = slices.Delete(r.files, i, i+1)
	}
}
