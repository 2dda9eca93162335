package parking

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/store"
)

func update(t *testing.T, dir string, fn func(tx *store.Tx, s *Store)) {
	t.Helper()
	log, err := store.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log.Update(func(tx *store.Tx) { fn(tx, Open(tx, slog.New(slog.DiscardHandler))) })
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestAFloodDisplacesOnlyItsOwnVhostsUnroutedMessages(t *testing.T) {
	dir, body := t.TempDir(), make([]byte, 1000)
	const space = 3500
	update(t, dir, func(tx *store.Tx, s *Store) {
		s.Park(tx, Label{Vhost: "noisy"}, 0, nil, body)
		s.ParkUnrouted(tx, Label{Vhost: "quiet"}, 0, nil, body, space)
		for range 10 {
			s.ParkUnrouted(tx, Label{Vhost: "noisy"}, 0, nil, body, space)
		}
	})
	update(t, dir, func(tx *store.Tx, s *Store) {
		var ids []uint64
		for entry, list := s.next(tx, 0); list != nil; entry, list = s.next(tx, entry.Key) {
			ids = append(ids, entry.Key)
		}
		if want := []uint64{1, 2, 10, 11, 12}; !slices.Equal(ids, want) {
			t.Errorf("ids %v are left, want %v", ids, want)
		}
		if got, want := s.Counts(tx), (Counts{Parked: 5, Overflowed: 7, OverflowedLately: 7}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func FuzzLabel(f *testing.F) {
	f.Add([]byte("\x03why\x01a\x04lane"))
	f.Add((&Label{"why", "a", "", "/", true, false, "queue", "key"}).append(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		label := decodeLabel(encoded)
		if again := decodeLabel(label.append(nil)); again != label {
			t.Errorf("%+v came back as %+v", label, again)
		}
	})
}
