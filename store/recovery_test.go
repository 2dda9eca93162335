package store

import (
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

// closeUnsaved closes the store without a checkpoint, which would hide the log from the next recovery.
func (f *fixture) closeUnsaved() {
	f.faults.full.Store(true)
	_ = f.Close()
	f.faults.full.Store(false)
}

func TestRecoveryFromACutAtAnyByte(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		m := newModel(t, 7)
		states := map[int64]*model{0: m.restarted()} // by the offset at which each record ends
		var end int64
		for end < 1500 {
			f.durably(func(tx *Tx) { m.step(tx, 3); m.step(tx, 3) })
			f.Update(func(*Tx) { end = f.log.End().Offset() })
			states[end] = m.restarted()
		}
		f.kill()
		path := f.segmentPaths()[0]
		whole := readFile(t, path)
		want := states[0]
		for cut := range end + 1 {
			if states[cut] != nil {
				want = states[cut]
			}
			check(t, os.WriteFile(path, whole[:cut], 0o600))
			f.removeAll("*.copy") // it would show that these records had been synced
			f.open()
			f.Update(want.verify)
			f.durably(func(tx *Tx) { tx.Put("later", nil) })
			f.closeUnsaved()
			f.open()
			f.Update(func(tx *Tx) {
				want.verify(tx)
				if _, ok := tx.Get("later"); !ok {
					t.Fatalf("cut at %d: what was written after recovery is lost", cut)
				}
			})
			f.closeUnsaved()
		}
	})
}

func TestRuinedIndexIsRebuilt(t *testing.T) {
	withStore(t, 64<<10, func(t *testing.T, f *fixture) {
		m := newModel(t, 3)
		for range 6 {
			f.durably(func(tx *Tx) {
				for range 20 {
					m.step(tx, 300)
				}
			})
			f.fill(1000, 4, "long")
			f.reopen()
			m = m.restarted()
		}
		check(t, f.Close())
		folder, random := f.contents(), rand.New(rand.NewPCG(1, 2))
		for round := range 120 {
			f.putBack(folder)
			check(t, os.WriteFile(f.indexPath(), ruin([]byte(folder["index.db"]), round, random), 0o600))
			f.open()
			f.Update(m.verify)
			f.expect("long", 6000, 4)
			f.fill(600, 4, "long")
			check(t, f.Close())
		}
	})
}

func ruin(data []byte, round int, random *rand.Rand) []byte {
	page := func() []byte { return data[random.IntN(len(data)/4096)*4096:][:4096] }
	switch round % 6 {
	case 0:
		return data[:random.IntN(len(data))]
	case 1:
		clear(page())
	case 2:
		copy(page(), page())
	case 3:
		for range 20 {
			page()[random.IntN(64)] ^= 1 << random.IntN(8)
		}
	case 4:
		for range 20 {
			data[random.IntN(len(data))]++
		}
	default:
		// Make every branch page its own first child.
		for id := 2; id < len(data)/4096; id++ {
			if p := data[id*4096:]; binary.NativeEndian.Uint16(p[8:]) == 1 {
				binary.NativeEndian.PutUint64(p[24:], uint64(id))
			}
		}
	}
	return data
}

func TestSoundIndexIsUsed(t *testing.T) {
	withStore(t, 64<<10, func(t *testing.T, f *fixture) {
		var log strings.Builder
		m := newModel(t, 5)
		for range 25 {
			f.fill(2000, 0, "long")
			f.durably(func(tx *Tx) {
				tx.Trim(tx.List("long"), m.random.Uint64N(tx.List("long").Last()))
				tx.Put("large", m.bytes(20<<10))
				for range 20 {
					m.step(tx, 1000)
				}
			})
			check(t, f.Close())
			var err error
			f.Store, err = Open(f.dir, Options{Disk: f.faults, SegmentBytes: f.segmentBytes, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			check(t, err)
			m = m.restarted()
		}
		if log.Len() > 0 {
			t.Fatalf("a clean restart logged:\n%s", &log)
		}
	})
}
