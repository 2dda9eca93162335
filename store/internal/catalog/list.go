package catalog

import (
	"math"

	"github.com/ferrymq/ferry/store/internal/record"
)

// mergeEntries is the size at which two neighbouring runs become one, so that
// stragglers scattered along a list do not each keep a run.
const mergeEntries = runEntries / 4

// List is a series of entries in the order of their keys.
type List struct {
	label    record.Label
	runs     []*run
	count    int
	bytes    int64
	hints    [4]int32 // the runs that recent walks were in
	nextHint uint8
	dropped  bool
}

// Label returns the list's name in the form that an encoder takes.
func (l *List) Label() *record.Label { return &l.label }

// Len returns the number of entries.
func (l *List) Len() int { return l.count }

// Bytes returns the sum of the entries' body sizes.
func (l *List) Bytes() int64 { return l.bytes }

// Dropped reports whether the catalog has forgotten the list.
func (l *List) Dropped() bool { return l.dropped }

// Last returns the highest key, or 0.
func (l *List) Last() uint64 {
	if len(l.runs) == 0 {
		return 0
	}
	return l.runs[len(l.runs)-1].last
}

// find returns the index of the first run that reaches key, or len(l.runs).
func (l *List) find(key uint64) int {
	if len(l.runs) == 0 || key <= l.runs[0].last {
		return 0
	}
	if key > l.Last() {
		return len(l.runs)
	}
	for _, hint := range l.hints {
		if i := int(hint); i > 0 && i < len(l.runs) && l.runs[i-1].last < key && key <= l.runs[i].last {
			return i
		}
	}
	low, high := 1, len(l.runs)-1
	for low < high {
		if middle := (low + high) / 2; l.runs[middle].last < key {
			low = middle + 1
		} else {
			high = middle
		}
	}
	l.nextHint++
	l.hints[int(l.nextHint)%len(l.hints)] = int32(low)
	return low
}

// Next returns the first entry whose key is above after, or nil. It is valid until the next call to the catalog.
func (c *Catalog) Next(l *List, after uint64) *record.Entry {
	if after == math.MaxUint64 {
		return nil
	}
	index := l.find(after + 1)
	if index == len(l.runs) || !c.load(l.runs[index]) {
		return nil
	}
	r := l.runs[index]
	return &r.entries()[r.search(after+1)]
}

// Place adds an entry, or replaces the one with its key. Only replay places
// entries anywhere but at the end: compaction logs old entries after newer ones.
func (c *Catalog) Place(l *List, e record.Entry) {
	index := l.find(e.Key)
	if index == len(l.runs) || e.Key < l.runs[index].first {
		if index > 0 {
			// A cold run of a fair size is not worth reading in only to add to it.
			r := l.runs[index-1]
			if r.count < runEntries && (r.buffer != nil || r.count < c.fairEntries()) && c.load(r) {
				c.insert(r, r.count, e)
				return
			}
		}
		c.insert(c.newRun(l, index), 0, e)
		return
	}
	r := l.runs[index]
	if !c.load(r) {
		return
	}
	switch i := r.search(e.Key); {
	case r.entries()[i].Key == e.Key:
		c.replace(r, i, e)
	case r.count < runEntries:
		c.insert(r, i, e)
	default:
		c.copyEntries(c.newRun(l, index+1), r.entries()[runEntries/2:])
		c.cut(r, runEntries/2, r.count)
		c.Place(l, e)
	}
}

func (c *Catalog) replace(r *run, index int, e record.Entry) {
	old := &r.entries()[index]
	c.count(r, old, -1)
	*old = e
	c.count(r, old, 1)
	c.changed(r)
}

func (c *Catalog) copyEntries(to *run, entries []record.Entry) {
	for _, e := range entries {
		c.insert(to, to.count, e)
	}
}

// Remove takes out the entry with a key, and reports whether there was one and whether it was transient.
func (c *Catalog) Remove(l *List, key uint64) (found, transient bool) {
	index := l.find(key)
	if index == len(l.runs) || key < l.runs[index].first || !c.load(l.runs[index]) {
		return false, false
	}
	r := l.runs[index]
	i := r.search(key)
	e := r.entries()[i]
	if e.Key != key {
		return false, false
	}
	if r.count == 1 {
		c.dropRun(l, index)
		return true, e.Transient
	}
	c.cut(r, i, i+1)
	if index > 0 {
		if before := l.runs[index-1]; before.count+r.count <= mergeEntries && c.load(before) {
			c.copyEntries(before, r.entries())
			c.dropRun(l, index)
		}
	}
	return true, e.Transient
}

// Trim takes out every entry up to a key and reports whether there was any. It reads at most one run.
func (c *Catalog) Trim(l *List, through uint64) bool {
	before := l.count
	for len(l.runs) > 0 && l.runs[0].last <= through {
		c.dropRun(l, 0)
	}
	if len(l.runs) > 0 && l.runs[0].first <= through && c.load(l.runs[0]) {
		c.cut(l.runs[0], 0, l.runs[0].search(through+1))
	}
	return l.count != before
}

// DropTransients takes out every transient entry. It calls progress after each run that it had to read.
func (c *Catalog) DropTransients(progress func() error) error {
	for _, l := range c.lists {
		for index := 0; index < len(l.runs); index++ {
			r := l.runs[index]
			if r.transients == r.count {
				c.dropRun(l, index)
				index--
			} else if r.transients > 0 {
				if c.load(r) {
					c.keepDurable(r)
				}
				if err := progress(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c *Catalog) keepDurable(r *run) {
	kept := r.buffer[:0]
	for _, e := range r.entries() {
		if e.Transient {
			c.count(r, &e, -1)
		} else {
			kept = append(kept, e)
		}
	}
	r.buffer, r.head = kept, 0
	c.changed(r)
}
