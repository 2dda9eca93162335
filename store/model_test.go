package store

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

var modelSeeds = flag.Int("seeds", 16, "how many seeds the model test tries")

type modelEntry struct {
	entry Entry // without its Body
	body  []byte
}

// model is the obvious implementation, which every step applies to beside the store.
type model struct {
	t      *testing.T
	random *rand.Rand
	values map[string][]byte
	lists  map[string][]modelEntry
}

func newModel(t *testing.T, seed uint64) *model {
	return &model{t: t, random: rand.New(rand.NewPCG(seed, 1)), values: map[string][]byte{}, lists: map[string][]modelEntry{}}
}

func (m *model) bytes(limit int) []byte {
	data := make([]byte, m.random.IntN(limit+1))
	for i := range data {
		data[i] = byte(m.random.Uint32())
	}
	return data
}

func (m *model) listName() string { return fmt.Sprint("list/", m.random.IntN(4)) }

func (m *model) someKey(name string) uint64 {
	if entries := m.lists[name]; len(entries) > 0 {
		return entries[m.random.IntN(m.random.IntN(len(entries))+1)].entry.Key + m.random.Uint64N(8)/7
	}
	return 1
}

func (m *model) append(tx *Tx, name string, body Body, data []byte, transient bool) {
	e := Entry{
		Key:  tx.List(name).Last() + []uint64{1, 1, 1, 7, 1 << 16}[m.random.IntN(5)],
		Mark: m.random.Uint64() >> m.random.IntN(65), Born: time.Duration(m.random.IntN(2000)-1000) * time.Millisecond,
		Transient: transient,
	}
	m.lists[name] = append(m.lists[name], modelEntry{e, data})
	e.Body = body
	tx.Append(tx.List(name), e)
}

func (m *model) remove(name string, gone func(key uint64) bool) (found bool) {
	before := len(m.lists[name])
	m.lists[name] = slices.DeleteFunc(m.lists[name], func(e modelEntry) bool { return gone(e.entry.Key) })
	return len(m.lists[name]) < before
}

// step makes one random change, which touches at most burst entries.
func (m *model) step(tx *Tx, burst int) {
	name, key, count := m.listName(), fmt.Sprint("value/", m.random.IntN(12)), 1+m.random.IntN(3)
	if m.random.IntN(6) == 0 {
		count = 1 + m.random.IntN(burst)
	}
	switch choice := m.random.IntN(100); {
	case choice < 12:
		m.values[key] = m.bytes(40)
		tx.Put(key, m.values[key])
	case choice < 16:
		delete(m.values, key)
		tx.Delete(key)
	case choice < 50:
		other, transients := m.listName(), []int{0, 0, 0, 3, 10}[m.random.IntN(5)]
		for range count {
			data := m.bytes(60)
			if burst > 3 && m.random.IntN(10*burst) == 0 {
				data = bytes.Repeat(data, 1000) // about half of these are drafts
			}
			body := tx.Write(data[:len(data)/2], data[len(data)/2:])
			m.append(tx, name, body, data, m.random.IntN(10) < transients)
			if choice < 25 {
				m.append(tx, other, body, data, false)
			}
		}
	case choice < 60:
		if e, ok := tx.Next(tx.List(name), m.someKey(name)-1); ok {
			i := slices.IndexFunc(m.lists[name], func(held modelEntry) bool { return held.entry.Key == e.Key })
			m.append(tx, m.listName(), e.Body, m.lists[name][i].body, false)
		}
	case choice < 75:
		target := m.someKey(name)
		if got, want := tx.Remove(tx.List(name), target), m.remove(name, func(k uint64) bool { return k == target }); got != want {
			m.t.Fatalf("Remove(%s, %d) = %v, want %v", name, target, got, want)
		}
	case choice < 92:
		// A walk that leaves stragglers behind.
		removed := map[uint64]bool{}
		for e, ok := tx.Next(tx.List(name), m.someKey(name)-1); ok && len(removed) < count; e, ok = tx.Next(tx.List(name), e.Key) {
			removed[e.Key] = m.random.IntN(30) > 0 && tx.Remove(tx.List(name), e.Key)
		}
		m.remove(name, func(k uint64) bool { return removed[k] })
	case choice < 98:
		through := m.someKey(name)
		tx.Trim(tx.List(name), through)
		m.remove(name, func(k uint64) bool { return k <= through })
	default:
		tx.Drop(tx.List(name))
		delete(m.lists, name)
		if m.random.IntN(2) == 0 { // the name and the keys come back within the record
			m.append(tx, name, Body{}, nil, false)
		}
	}
}

// restarted returns what a restart should leave.
func (m *model) restarted() *model {
	after := &model{t: m.t, random: m.random, values: maps.Clone(m.values), lists: map[string][]modelEntry{}}
	for name, entries := range m.lists {
		after.lists[name] = slices.DeleteFunc(slices.Clone(entries), func(e modelEntry) bool { return e.entry.Transient })
	}
	return after
}

func (m *model) verify(tx *Tx) {
	if got, want := tx.Keys("value/"), slices.Sorted(maps.Keys(m.values)); !slices.Equal(got, want) {
		m.t.Fatalf("keys are %v, want %v", got, want)
	}
	for key, want := range m.values {
		if got, ok := tx.Get(key); !ok || !bytes.Equal(got, want) {
			m.t.Fatalf("%s is %x, want %x", key, got, want)
		}
	}
	for _, name := range append(tx.Lists("list/"), slices.Collect(maps.Keys(m.lists))...) {
		list, last, size := tx.List(name), uint64(0), int64(0)
		for _, want := range m.lists[name] {
			got, _ := tx.Next(list, last)
			data, err := tx.Read(got.Body)
			if got.Body = (Body{}); err != nil || got != want.entry || !bytes.Equal(data, want.body) {
				m.t.Fatalf("%s after %d: got %+v %x (error %v), want %+v", name, last, got, data, err, want)
			}
			last, size = got.Key, size+int64(len(data))
		}
		if _, more := tx.Next(list, last); more || list.Len() != len(m.lists[name]) || list.Last() != last || list.Bytes() != size {
			m.t.Fatalf("%s: Len %d, Last %d, Bytes %d, want %d, %d, %d", name, list.Len(), list.Last(), list.Bytes(), len(m.lists[name]), last, size)
		}
	}
}

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withStore(t, 512<<(seed%4*3), func(t *testing.T, f *fixture) { runModel(f, newModel(t, seed), 30<<(seed%4*2)) })
		})
	}
}

func runModel(f *fixture, m *model, burst int) {
	for range 250 {
		f.Update(func(tx *Tx) {
			for range 1 + m.random.IntN(4) {
				m.step(tx, burst)
			}
		})
		switch choice := m.random.IntN(100); {
		case choice < 6:
			f.durably(func(*Tx) {})
			if choice < 4 {
				f.kill()
			}
			check(f.t, f.Close())
			if choice%2 == 0 {
				check(f.t, os.RemoveAll(f.indexPath()))
			}
			f.open()
			m = m.restarted()
			f.Update(m.verify)
		case choice < 12:
			f.idle()
			f.Update(m.verify)
		case choice < 40:
			f.durably(func(*Tx) {})
		}
	}
	f.Update(m.verify)
	check(f.t, f.Close())
}
