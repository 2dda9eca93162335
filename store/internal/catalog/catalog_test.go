package catalog

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/store/internal/record"
)

// shelf is a checkpoint in memory.
type shelf struct {
	items map[uint64]Item
	reads int
}

func (s *shelf) Run(id uint64) ([]byte, error) {
	s.reads++
	return s.items[id].Run, nil
}

func (s *shelf) Rebuild(cause error) (*Catalog, error) { return nil, cause }

func (s *shelf) save(snapshot *Snapshot) {
	for _, item := range snapshot.Items {
		s.items[item.ID] = item
	}
	for _, id := range snapshot.Deleted {
		delete(s.items, id)
	}
}

func (s *shelf) open(t *testing.T) *Catalog {
	c := New(s, func(err error) { t.Fatal(err) })
	for id, item := range s.items {
		if err := c.Restore(id, item.Summary); err != nil {
			t.Fatal(err)
		}
	}
	c.Restored()
	return c
}

func entryFor(key, mark uint64) record.Entry {
	return record.Entry{Key: key, Mark: mark, BodyAt: record.At(uint32(1+mark%3), int64(key)), BodyBytes: uint32(key % 9)}
}

func longList(t *testing.T, entries uint64) (*shelf, *Catalog, *List) {
	s := &shelf{items: map[uint64]Item{}}
	c := s.open(t)
	l := c.List("list")
	for key := uint64(1); key <= entries; key++ {
		c.Place(l, entryFor(2*key, 0))
	}
	snapshot := c.Snapshot()
	s.save(snapshot)
	c.FinishSnapshot(snapshot, true)
	return s, c, l
}

// The list is longer than the cache, and changes while snapshots are being saved or failing.
func TestPagingAgainstAMap(t *testing.T) {
	const entries = 160 * runEntries
	s, c, l := longList(t, entries)
	marks, random := map[uint64]uint64{}, rand.New(rand.NewPCG(4, 2))
	for key := uint64(1); key <= entries; key++ {
		marks[2*key] = 0
	}
	change := func() {
		for range 400 {
			key := 1 + random.Uint64N(2*entries)
			if random.IntN(10) > 0 {
				marks[key] = random.Uint64N(99)
				c.Place(l, entryFor(key, marks[key]))
				continue
			}
			for end := key + random.Uint64N(400); key < end; key++ {
				_, want := marks[key]
				if found, _ := c.Remove(l, key); found != want {
					t.Fatalf("Remove(%d) = %v", key, found)
				}
				delete(marks, key)
			}
		}
	}
	for round := range 21 {
		snapshot := c.Snapshot()
		if round < 20 {
			change()
		}
		if round%3 != 0 {
			s.save(snapshot)
		}
		c.FinishSnapshot(snapshot, round%3 != 0)
	}
	for _, c := range []*Catalog{c, s.open(t)} {
		after, needed := uint64(0), int64(0)
		for _, key := range slices.Sorted(maps.Keys(marks)) {
			if got, want := c.Next(c.List("list"), after), entryFor(key, marks[key]); got == nil || *got != want {
				t.Fatalf("after %d: got %v, want %v", after, got, want)
			}
			after, needed = key, needed+int64(key%9)+overheadBytes
		}
		if c.List("list").Len() != len(marks) || c.NeededIn(1)+c.NeededIn(2)+c.NeededIn(3) != needed || c.NeededBytes() != needed {
			t.Fatalf("%d entries and %d needed bytes, want %d and %d", c.List("list").Len(), c.NeededBytes(), len(marks), needed)
		}
		if want := int64(min(len(marks), 1) * len("list")); c.NameBytes() != want {
			t.Fatalf("%d name bytes with %d entries, want %d", c.NameBytes(), len(marks), want)
		}
	}
}

func TestLongListIsMostlyOutOfMemory(t *testing.T) {
	s, c, l := longList(t, 1000*runEntries)
	resident := 0
	for _, r := range l.runs {
		if r.buffer != nil || r.packed != nil {
			resident++
		}
	}
	if resident > spareHotRuns+3 {
		t.Errorf("%d of %d runs are in memory", resident, len(l.runs))
	}
	if c.Trim(l, 1001*runEntries); s.reads != 1 || l.Len() != 999*runEntries/2 {
		t.Errorf("Trim read %d runs and left %d entries", s.reads, l.Len())
	}
}

func TestStragglersShareRuns(t *testing.T) {
	_, c, l := longList(t, 200*runEntries)
	for key := uint64(1); key <= 200*runEntries; key++ {
		if key%runEntries != 7 {
			c.Remove(l, 2*key)
		}
	}
	if l.Len() != 200 || len(l.runs) > 3 {
		t.Errorf("%d entries in %d runs", l.Len(), len(l.runs))
	}
}
