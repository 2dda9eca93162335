// Package catalog holds the store's state: its values and its lists. It knows
// which segments that state depends on and what has changed since the last
// checkpoint. It does no I/O of its own and no locking: only package store calls
// it, under the store's lock.
//
// A list is split into runs of entries. A run is hot when its entries are decoded
// in memory, and cold when they are only in the checkpoint. The number of hot runs
// is bounded, so a long list takes little memory.
package catalog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/store/internal/record"
)

// overheadBytes is a generous guess at what an entry or value takes in the log
// beyond its own bytes. Were it too small, compaction would chase garbage that is not there.
const overheadBytes = 48

// Source is where cold runs are kept.
type Source interface {
	// Run returns the packed entries that the last checkpoint stored under id.
	Run(id uint64) ([]byte, error)
	// Rebuild returns the state that the synced log gives, once Run has failed.
	Rebuild(cause error) (*Catalog, error)
}

// usage counts the bytes of one segment that are needed. A shared body counts once for each entry.
type usage struct {
	segment uint32
	bytes   int64
}

// stored is the checkpoint's view of a value or a run.
type stored struct {
	id         uint64 // 0 until a snapshot first includes it
	dirtyIndex int    // one more than its index among the dirty, or 0
}

type value struct {
	stored
	key   string
	data  []byte
	usage *usage // of the segment with its latest Put
}

func (v *value) weight() int64 { return int64(len(v.key) + len(v.data) + overheadBytes) }

// Catalog is the state.
type Catalog struct {
	source Source
	fail   func(error)

	values map[string]*value
	lists  map[string]*List

	usages      map[uint32]*usage
	recentUsage *usage
	neededBytes int64
	entryCount  int64
	nameBytes   int64

	cache

	lastID      uint64
	dirtyValues dirtySet[*value]
	dirtyRuns   dirtySet[*run]
	deleted     []uint64
	changes     int
}

// New returns an empty catalog. It calls fail when a cold run can be neither read nor rebuilt,
// and then acts as if that run's entries were out of reach.
func New(source Source, fail func(error)) *Catalog {
	return &Catalog{
		source: source, fail: fail,
		values: map[string]*value{}, lists: map[string]*List{}, usages: map[uint32]*usage{},
	}
}

func (c *Catalog) usageOf(segment uint32) *usage {
	if c.recentUsage == nil || c.recentUsage.segment != segment {
		if c.recentUsage = c.usages[segment]; c.recentUsage == nil {
			c.recentUsage = &usage{segment: segment}
			c.usages[segment] = c.recentUsage
		}
	}
	return c.recentUsage
}

func (c *Catalog) charge(u *usage, bytes int64) {
	u.bytes += bytes
	c.neededBytes += bytes
}

// NeededBytes returns an upper estimate of the bytes that the state needs in all segments.
func (c *Catalog) NeededBytes() int64 { return c.neededBytes }

// NeededIn returns the same for one segment. It is 0 exactly when nothing depends on the segment.
func (c *Catalog) NeededIn(segment uint32) int64 {
	if u := c.usages[segment]; u != nil {
		return u.bytes
	}
	return 0
}

// Forget drops the counter of a segment that nothing depends on.
func (c *Catalog) Forget(segment uint32) {
	delete(c.usages, segment)
	c.recentUsage = nil
}

// NameBytes returns what it takes to name every list that has entries in the log.
func (c *Catalog) NameBytes() int64 { return c.nameBytes }

// addEntries changes the length of a list, and the totals that follow from it.
func (c *Catalog) addEntries(l *List, entries int) {
	if l.count > 0 {
		c.nameBytes -= int64(len(l.label.Name))
	}
	l.count += entries
	c.entryCount += int64(entries)
	if l.count > 0 {
		c.nameBytes += int64(len(l.label.Name))
	}
}

// HasEntries reports whether any list holds anything.
func (c *Catalog) HasEntries() bool { return c.entryCount > 0 }

// Put sets a value to a copy of data, logged in the given segment.
func (c *Catalog) Put(key string, data []byte, segment uint32) {
	v := c.values[key]
	if v == nil {
		v = &value{key: strings.Clone(key)}
		c.values[v.key] = v
	} else {
		c.charge(v.usage, -v.weight())
	}
	if v.data == nil || !bytes.Equal(v.data, data) {
		v.data = append(make([]byte, 0, len(data)), data...)
	}
	v.usage = c.usageOf(segment)
	c.charge(v.usage, v.weight())
	c.dirtyValues.add(v)
}

// Get returns a value, which is never changed afterwards.
func (c *Catalog) Get(key string) ([]byte, bool) {
	if v := c.values[key]; v != nil {
		return v.data, true
	}
	return nil, false
}

// Delete removes a value and reports whether there was one.
func (c *Catalog) Delete(key string) bool {
	v := c.values[key]
	if v == nil {
		return false
	}
	delete(c.values, key)
	c.charge(v.usage, -v.weight())
	c.dirtyValues.remove(v)
	c.unstore(&v.stored)
	v.usage = nil
	return true
}

// Keys returns the sorted keys that start with prefix.
func (c *Catalog) Keys(prefix string) []string { return withPrefix(c.values, prefix) }

// Lists returns the sorted names of the lists that start with prefix.
func (c *Catalog) Lists(prefix string) []string { return withPrefix(c.lists, prefix) }

func withPrefix[T any](named map[string]T, prefix string) []string {
	var names []string
	for name := range named {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// List returns the list of that name, creating it if needed.
func (c *Catalog) List(name string) *List {
	l := c.lists[name]
	if l == nil {
		l = &List{label: record.Label{Name: strings.Clone(name)}}
		c.lists[l.label.Name] = l
	}
	return l
}

// Drop forgets an empty list.
func (c *Catalog) Drop(l *List) {
	if !l.dropped {
		l.dropped = true
		delete(c.lists, l.label.Name)
	}
}

// DropEmpty forgets every empty list.
func (c *Catalog) DropEmpty() {
	for _, l := range c.lists {
		if l.count == 0 {
			c.Drop(l)
		}
	}
}
