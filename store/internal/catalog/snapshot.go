package catalog

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

// The first byte of an item's summary.
const (
	valueItem = 1
	runItem   = 2
)

func (s *stored) state() *stored { return s }

// dirtySet holds what has changed since the last snapshot.
type dirtySet[T interface{ state() *stored }] []T

func (d *dirtySet[T]) add(item T) {
	if s := item.state(); s.dirtyIndex == 0 {
		*d = append(*d, item)
		s.dirtyIndex = len(*d)
	}
}

func (d *dirtySet[T]) remove(item T) {
	if s := item.state(); s.dirtyIndex != 0 {
		last := len(*d) - 1
		moved := (*d)[last]
		(*d)[s.dirtyIndex-1], moved.state().dirtyIndex = moved, s.dirtyIndex
		*d, s.dirtyIndex = slices.Delete(*d, last, last+1), 0
	}
}

func (c *Catalog) unstore(s *stored) {
	if s.id != 0 {
		c.deleted = append(c.deleted, s.id)
	}
}

// Item is a value or a run as a checkpoint keeps it.
type Item struct {
	ID uint64
	// Summary is read when the store opens. For a value it is all there is.
	Summary []byte
	// Run is the packed entries, read on demand.
	Run []byte
}

// Snapshot is what has changed since the one before. Its fields may be read without the catalog's lock.
type Snapshot struct {
	Items   []Item
	Deleted []uint64
	values  []*value
	runs    []*run
}

// Changes returns the number of changes to entries since the last snapshot.
func (c *Catalog) Changes() int { return c.changes }

// Snapshot returns the changes. The caller must Settle it before taking another.
func (c *Catalog) Snapshot() *Snapshot {
	s := &Snapshot{Deleted: c.deleted, values: c.dirtyValues, runs: c.dirtyRuns}
	c.deleted, c.dirtyValues, c.dirtyRuns, c.changes = nil, nil, nil, 0
	s.Items = make([]Item, 0, len(s.values)+len(s.runs))
	for _, v := range s.values {
		summary := binary.AppendUvarint([]byte{valueItem}, uint64(v.usage.segment))
		summary = varint.AppendBytes(varint.AppendBytes(summary, v.key), v.data)
		s.Items = append(s.Items, Item{ID: c.clean(&v.stored), Summary: summary})
	}
	for _, r := range s.runs {
		c.pack(r)
		s.Items = append(s.Items, Item{ID: c.clean(&r.stored), Summary: r.summary(), Run: r.packed})
	}
	return s
}

func (c *Catalog) clean(s *stored) (id uint64) {
	if s.dirtyIndex = 0; s.id == 0 {
		c.lastID++
		s.id = c.lastID
	}
	return s.id
}

// FinishSnapshot ends a snapshot. If it was saved, its runs may go cold; if not, the next one includes it.
func (c *Catalog) FinishSnapshot(s *Snapshot, saved bool) {
	for _, r := range s.runs {
		if r.list == nil || r.dirtyIndex != 0 {
			continue
		}
		if saved {
			r.packed = nil
		} else {
			c.dirtyRuns.add(r)
		}
	}
	if saved {
		return
	}
	for _, v := range s.values {
		if v.usage != nil {
			c.dirtyValues.add(v)
		}
	}
	c.deleted = append(c.deleted, s.Deleted...)
}

// Detach reads every cold run and marks everything as changed, so that the checkpoints so far can be discarded.
func (c *Catalog) Detach() (err error) {
	for _, l := range c.lists {
		for _, r := range l.runs {
			if r.buffer == nil && r.packed == nil {
				if r.packed, err = c.source.Run(r.id); err != nil {
					r.packed = nil
					if err := c.repair(err); err != nil {
						return err
					}
				}
			}
			c.dirtyRuns.add(r)
		}
	}
	for _, v := range c.values {
		c.dirtyValues.add(v)
	}
	c.deleted = nil
	return nil
}

func (r *run) summary() []byte {
	out := varint.AppendBytes(append(make([]byte, 0, 64), runItem), r.list.label.Name)
	for _, field := range [...]uint64{r.first, r.last - r.first, uint64(r.count), uint64(r.transients), uint64(r.bytes)} {
		out = binary.AppendUvarint(out, field)
	}
	for _, s := range r.shares {
		out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(s.usage.segment)), uint64(s.bytes))
	}
	return out
}

// Restore adds an item from a checkpoint. Items come in any order, and Restored follows the last.
func (c *Catalog) Restore(id uint64, summary []byte) error {
	c.lastID = max(c.lastID, id)
	f := varint.NewReader(summary)
	switch f.Byte() {
	case valueItem:
		segment, key, data := uint32(f.Uint()), string(f.Bytes(varint.NoLimit)), f.Bytes(varint.NoLimit)
		c.Put(key, data, segment)
		c.dirtyValues.remove(c.values[key])
		c.values[key].id = id
	case runItem:
		l := c.List(string(f.Bytes(varint.NoLimit)))
		r := &run{stored: stored{id: id}, list: l, first: f.Uint()}
		r.last, r.count, r.transients, r.bytes = r.first+f.Uint(), int(f.Uint()), int(f.Uint()), int64(f.Uint())
		if r.count < 1 || r.count > runEntries {
			return record.ErrMalformed
		}
		for r.shares = r.firstShare[:0]; f.More(); {
			s := share{usage: c.usageOf(uint32(f.Uint())), bytes: int64(f.Uint())}
			r.shares = append(r.shares, s)
			c.charge(s.usage, s.bytes)
		}
		l.runs, l.bytes = append(l.runs, r), l.bytes+r.bytes
		c.addEntries(l, r.count)
	default:
		return record.ErrMalformed
	}
	return record.Malformed(f)
}

// Restored puts the restored runs in order.
func (c *Catalog) Restored() {
	for _, l := range c.lists {
		slices.SortFunc(l.runs, func(a, b *run) int { return cmp.Compare(a.first, b.first) })
	}
}

// Deletions returns the number of stored items that have gone since the last snapshot.
func (c *Catalog) Deletions() int { return len(c.deleted) }
