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
		for key := s.nextRequeued(&b); key != 0; key = s.nextRequeued(&b) {
			keys = append(keys, key)
			s.pass(item{Entry: store.Entry{Key: key}, place: returned})
		}
		return keys
	}
	retry := func(key uint64) {
		b.pass(item{Entry: store.Entry{Key: key}, place: returned})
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
	for key := range uint64(600) {
		retry(key + 1)
	}
	if keys := passAll(); len(keys) != 600 {
		t.Fatalf("after 600 requeues, it read %d messages", len(keys))
	}
	for key := range uint64(b.maxRevisits() + 1) {
		retry(key%10 + 1)
	}
	if keys := passAll(); len(keys) != 1001 {
		t.Fatalf("after too many requeues to list, it read %d messages", len(keys))
	}
}
