package retained

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// inStore opens the store in a folder, runs one transaction on its retained values, and closes it again.
func inStore(t *testing.T, dir string, test func(*store.Tx, *Store)) {
	log, err := store.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log.Update(func(tx *store.Tx) { test(tx, Open(tx, "/", "here")) })
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func set(tx *store.Tx, s *Store, exchange, key, body string, number uint64, path ...string) {
	m := message.Message{Exchange: exchange, Key: key, Properties: []byte{0, 0}, Body: []byte(body), Path: message.AppendNames(nil, path...)}
	s.Put(tx, &Value{Message: m, Revision: Revision{Number: number}}, tx.Write(m.AppendHeader(nil), m.Body), false)
}

func matching(tx *store.Tx, s *Store, pattern string) (found []string, steps int) {
	for from, more := "", true; more; steps++ {
		from, more = s.Match(tx, "x", pattern, from, func(v Value) { found = append(found, v.Message.Key+"="+string(v.Message.Body)) })
	}
	return found, steps
}

func TestLatestValuesAndTombstonesOutlastARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	inStore(t, dir, func(tx *store.Tx, s *Store) {
		for i, each := range [][2]string{{"a.b", "old"}, {"a", "1"}, {"ab", "2"}, {"a.c", "3"}, {"a.c", ""}} {
			set(tx, s, "x", each[0], each[1], uint64(i+1))
		}
		set(tx, s, "x", "a.b", "new", 9, "shop", "here")
		set(tx, s, "y", "a", "of another exchange", 1)
	})
	inStore(t, dir, func(tx *store.Tx, s *Store) {
		for pattern, want := range map[string][]string{"a.#": {"a=1", "a.b=new"}, "a": {"a=1"}, "*": {"a=1", "ab=2"}, "a.c": nil} {
			if found, _ := matching(tx, s, pattern); !slices.Equal(found, want) {
				t.Errorf("%q matches %v, want %v", pattern, found, want)
			}
		}
		if got := s.Find("x", "a.b").Revision; got != (Revision{9, "shop"}) {
			t.Errorf("the revision of a value from another site is %v", got)
		}
		if slot := s.Find("x", "a.c"); !slot.Cleared || slot.Own || slot.Revision != (Revision{5, "here"}) {
			t.Errorf("the tombstone is %+v", slot)
		}
	})
}

func TestLongSearchGoesInStepsAndMissesNothing(t *testing.T) {
	t.Parallel()
	inStore(t, t.TempDir(), func(tx *store.Tx, s *Store) {
		var want []string
		for i := range 2*quota.StepMessages + 1 {
			key := fmt.Sprintf("k.%05d", i)
			set(tx, s, "x", key, "v", 1)
			want = append(want, key+"=v")
		}
		if found, steps := matching(tx, s, "k.*"); !slices.Equal(found, want) || steps != 3 {
			t.Errorf("found %d of %d values in %d steps", len(found), len(want), steps)
		}
	})
}

// Other sites may still have the old value, and would otherwise keep it in place of a new one.
func TestNewRevisionMustPassThoseOfADeletedExchange(t *testing.T) {
	t.Parallel()
	inStore(t, t.TempDir(), func(tx *store.Tx, s *Store) {
		set(tx, s, "x", "k", "v", 7)
		set(tx, s, "y", "k", "v", 3)
		s.DropExchange(tx, "x")
		if slot, number := s.Latest(tx, "x", "k"); slot != nil || number != 7 || !s.HasExchange("y") {
			t.Errorf("the key has slot %v and number %d", slot, number)
		}
	})
}
