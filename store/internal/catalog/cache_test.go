package catalog

import (
	"strconv"
	"testing"
)

func TestAddingToMoreListsThanTheCacheHoldsDoesNotReadEachAgain(t *testing.T) {
	const lists, entries = 12_000, 100
	s := &shelf{items: map[uint64]Item{}}
	c := s.open(t)
	for i := range lists {
		l := c.List(strconv.Itoa(i))
		for key := range uint64(entries) {
			c.Place(l, entryFor(key+1, 0))
		}
	}
	snapshot := c.Snapshot()
	s.save(snapshot)
	c.FinishSnapshot(snapshot, true)
	for round := range uint64(3) {
		for i := range lists {
			c.Place(c.List(strconv.Itoa(i)), entryFor(entries+round+1, 0))
		}
	}
	if s.reads > lists/10 {
		t.Fatalf("three entries for each of %d lists read %d runs", lists, s.reads)
	}
}
