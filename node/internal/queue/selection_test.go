package queue

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/store"
)

func TestAScanGoesBackOnlyToWhatWasRequeuedBehindIt(t *testing.T) {
	var b level
	var s scan
	passAll := func() (keys []uint64) {
		for place := s.nextRequeued(&b); place >= 0; place = s.nextRequeued(&b) {
			keys = append(keys, b.requeued[place])
			s.pass(item{Entry: store.Entry{Key: b.requeued[place]}, place: place})
		}
		return keys
	}
	retry := func(key uint64) {
		place, _ := b.requeuedPlace(key)
		b.pass(item{place: place})
		b.requeue(key)
	}
	for key := range uint64(1000) {
		b.requeue(key + 1)
	}
	if keys := passAll(); len(keys) != 1000 || !slices.IsSorted(keys) {
		t.Fatalf("the first pass read %d messages", len(keys))
	}
	retry(7)
	retry(3)
	b.requeue(1001)
	if keys := passAll(); !slices.Equal(keys, []uint64{3, 7, 1001}) {
		t.Fatalf("the second pass read %v", keys)
	}
	for key := range uint64(maxRevisits + 1) {
		retry(key + 1)
	}
	if keys := passAll(); len(keys) != 1001 {
		t.Fatalf("after too many requeues to list, it read %d messages", len(keys))
	}
}
