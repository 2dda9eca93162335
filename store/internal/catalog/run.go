package catalog

import (
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

// runEntries is the most entries in a run: a few KiB when packed, 20 KiB when hot.
const runEntries = 512

// share is the part of a segment's usage that is due to one run.
type share struct {
	usage *usage
	bytes int64
}

// run is a stretch of a list. Its summary is always in memory. Its entries are
// hot (in buffer), packed (until a checkpoint has stored them), or cold.
type run struct {
	stored
	list        *List // nil once the run is gone
	first, last uint64
	count       int
	transients  int
	bytes       int64
	shares      []share
	firstShare  [1]share // spares most runs an allocation

	buffer []record.Entry // the entries are buffer[head:]
	head   int
	hint   int // where the last search ended
	packed []byte

	newer, older *run // among the hot
}

func (r *run) entries() []record.Entry { return r.buffer[r.head:] }

// search returns the index of the first entry of a hot run whose key is at least key.
func (r *run) search(key uint64) int {
	if key <= r.first {
		return 0
	}
	entries := r.entries()
	if next := r.hint + 1; next < len(entries) && entries[r.hint].Key < key && key <= entries[next].Key {
		r.hint = next
		return next
	}
	low, high := 0, len(entries)
	for low < high {
		if middle := (low + high) / 2; entries[middle].Key < key {
			low = middle + 1
		} else {
			high = middle
		}
	}
	r.hint = low
	return low
}

func (r *run) uses(segment uint32) bool {
	return slices.ContainsFunc(r.shares, func(s share) bool { return s.usage.segment == segment })
}

// count adds an entry to every total (sign 1), or takes it out (sign -1).
func (c *Catalog) count(r *run, e *record.Entry, sign int) {
	size := int64(sign) * int64(e.BodyBytes)
	r.count += sign
	r.bytes += size
	c.addEntries(r.list, sign)
	r.list.bytes += size
	if e.Transient {
		r.transients += sign
	}
	c.changes++

	segment, i := e.BodyAt.Segment(), len(r.shares)-1
	for i >= 0 && r.shares[i].usage.segment != segment {
		i--
	}
	if i < 0 {
		i, r.shares = len(r.shares), append(r.shares, share{usage: c.usageOf(segment)})
	}
	weight := size + int64(sign)*overheadBytes
	c.charge(r.shares[i].usage, weight)
	if r.shares[i].bytes += weight; r.shares[i].bytes == 0 {
		r.shares = slices.Delete(r.shares, i, i+1)
	}
}

// changed notes that the entries of a hot run, which still has some, were edited.
func (c *Catalog) changed(r *run) {
	r.first, r.last = r.buffer[r.head].Key, r.buffer[len(r.buffer)-1].Key
	r.packed = nil
	c.dirtyRuns.add(r)
}

// insert puts an entry at an index of a hot run.
func (c *Catalog) insert(r *run, index int, e record.Entry) {
	capacity := cap(r.buffer)
	if len(r.buffer) == capacity {
		entries := r.entries()
		if r.head <= capacity/4 && capacity < runEntries {
			r.buffer = make([]record.Entry, 0, min(max(4*capacity, 4), runEntries))
		}
		r.buffer, r.head = append(r.buffer[:0], entries...), 0
	}
	if index == r.count {
		r.buffer = append(r.buffer, e)
	} else {
		r.buffer = slices.Insert(r.buffer, r.head+index, e)
	}
	c.hotEntries += cap(r.buffer) - capacity
	c.count(r, &e, 1)
	c.changed(r)
}

// cut removes the entries from one index up to another, which must not be all, from a hot run.
func (c *Catalog) cut(r *run, from, to int) {
	entries := r.entries()
	for i := from; i < to; i++ {
		c.count(r, &entries[i], -1)
	}
	if from < len(entries)-to {
		copy(entries[to-from:], entries[:from])
		r.head += to - from
	} else {
		r.buffer = r.buffer[:r.head+from+copy(entries[from:], entries[to:])]
	}
	c.changed(r)
}

// newRun adds an empty hot run at an index of a list. The caller fills it.
func (c *Catalog) newRun(l *List, index int) *run {
	r := &run{list: l}
	r.shares = r.firstShare[:0]
	l.runs = slices.Insert(l.runs, index, r)
	c.makeHot(r, 0)
	return r
}

// dropRun removes a run without reading its entries.
func (c *Catalog) dropRun(l *List, index int) {
	r := l.runs[index]
	if index == 0 && len(l.runs) > 1 {
		l.runs[0], l.runs = nil, l.runs[1:]
	} else {
		l.runs = slices.Delete(l.runs, index, index+1)
	}
	c.uncount(r)
	if r.buffer != nil {
		c.releaseBuffer(r)
	}
	c.dirtyRuns.remove(r)
	c.unstore(&r.stored)
	r.list, r.packed, r.shares = nil, nil, nil
}

// uncount takes a whole run out of every total but its own.
func (c *Catalog) uncount(r *run) {
	c.addEntries(r.list, -r.count)
	r.list.bytes -= r.bytes
	c.changes++
	for _, s := range r.shares {
		c.charge(s.usage, -s.bytes)
	}
}
