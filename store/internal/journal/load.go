package journal

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	// A read from the page cache is quicker than handing it to another goroutine. One that
	// takes slowRead came from a disk, and reads are then slow until so many in a row were not.
	slowRead   = 2 * time.Millisecond
	quickReads = 64

	// minLoadBytes makes each turn at a slow disk worth its wait, however many lists take turns.
	minLoadBytes = 128 << 10
)

// Load is one read of a segment, which may run while the log is in use.
type Load struct {
	file  File
	at    record.Position
	size  int // that is needed
	bytes int // with what is read ahead

	data []byte
	err  error
	took time.Duration
}

// Run does the reading.
func (d *Load) Run() {
	d.data = make([]byte, d.bytes)
	began := time.Now()
	n, err := d.file.ReadAt(d.data, d.at.Offset())
	if d.data, d.took = d.data[:n], time.Since(began); n < d.size {
		d.err = err
	}
}

// keep caches the result of a successful load.
func (r *reader) keep(d *Load) {
	if r.slowFor = max(r.slowFor-1, 0); d.took >= slowRead {
		r.slowFor = quickReads
	}
	if len(d.data) > maxBlockBytes {
		return
	}
	if len(r.blocks) == maxBlocks {
		replaced := r.walkedFrom(d.at)
		if replaced < 0 {
			replaced = maxBlocks - 1
		}
		r.blocks = slices.Delete(r.blocks, replaced, replaced+1)
	}
	r.blocks = slices.Insert(r.blocks, 0, span{at: d.at, data: d.data})
}

// Slow reports whether a body is only on a disk whose reads have recently been slow.
func (l *Log) Slow(at record.Position, size uint32) bool {
	r := &l.reader
	return r.slowFor > 0 && !l.inTail(at) && r.find(at, record.BodyHeaderBytes+int(size)) == nil && r.large.find(at) == nil
}

// StartLoad prepares the read of a body that is Slow. It returns nil if there is nothing to run. Read reports any fault.
func (l *Log) StartLoad(at record.Position, size uint32) *Load {
	if !l.Slow(at, size) {
		return nil
	}
	limit, _ := l.readLimit(at)
	d, err := l.reader.plan(at, record.BodyHeaderBytes+int(size), minLoadBytes, limit)
	if err != nil {
		l.reader.slowFor = 0
	}
	return d
}

// FinishLoad puts what was read where Read will find it.
func (l *Log) FinishLoad(d *Load) {
	body, ok := l.salt.ReadBody(d.data, d.at)
	if !ok || record.BodyHeaderBytes+len(body) != d.size {
		l.reader.slowFor = 0
		return
	}
	if l.reader.keep(d); d.size > maxBlockBytes {
		l.reader.large.add(d.at, body)
	}
}
