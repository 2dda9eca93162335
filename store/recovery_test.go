package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/store/internal/record"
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

func TestDamageAtAnyByteIsNotTakenForATornTail(t *testing.T) {
	withStore(t, 256, func(t *testing.T, f *fixture) {
		for range 9 {
			f.fill(2, 20, "queue")
		}
		f.idle()
		var vouching record.Position // a lower bound on where the last record starts
		f.Update(func(*Tx) { vouching = f.log.End() - record.HeaderBytes - 12 })
		f.kill()
		check(t, os.Remove(f.indexPath()))
		for i, path := range f.segmentPaths() {
			whole := readFile(t, path)
			for offset := range whole {
				if record.At(uint32(i+1), int64(offset)) >= vouching {
					break
				}
				flipped := bytes.Clone(whole)
				flipped[offset] ^= 0x10
				check(t, os.WriteFile(path, flipped, 0o600))
				err := f.tryOpen()
				if isVersion := offset >= 8 && offset < 12; !errors.Is(err, ErrDamaged) && (!isVersion || err == nil) {
					t.Fatalf("%s, byte %d: got %v, want ErrDamaged", path, offset, err)
				}
			}
			check(t, os.WriteFile(path, whole, 0o600))
		}
		f.open()
		f.expect("queue", 18, 20)
	})
}

func TestMissingDataIsRefused(t *testing.T) {
	for name, damage := range map[string]func(paths []string) error{
		"first segment":  func(paths []string) error { return os.Remove(paths[0]) },
		"middle segment": func(paths []string) error { return os.Remove(paths[1]) },
		"last segment":   func(paths []string) error { return os.Remove(paths[len(paths)-1]) },
		"short segment":  func(paths []string) error { return os.Truncate(paths[0], 100) },
		"short last":     func(paths []string) error { return os.Truncate(paths[len(paths)-1], 40) },
		"zeros":          func(paths []string) error { return os.WriteFile(paths[len(paths)-1], make([]byte, 999), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, 4<<10, func(t *testing.T, f *fixture) {
				f.fill(400, 100, "queue")
				check(t, f.Close())
				check(t, damage(f.segmentPaths()))
				before := f.contents()
				if err := f.tryOpen(); !errors.Is(err, ErrDamaged) || !maps.Equal(before, f.contents()) {
					t.Fatalf("got %v, want ErrDamaged and no change", err)
				}
			})
		})
	}
}

func TestDamagedBodyIsNeverReturned(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(1, 400, "queue")
		check(t, f.Close())
		f.alterByte(200)
		f.open()
		f.Update(func(tx *Tx) {
			e, _ := tx.Next(tx.List("queue"), 0)
			if data, err := tx.Read(e.Body); data != nil || !errors.Is(err, ErrDamaged) {
				t.Errorf("got %v, want ErrDamaged", err)
			}
		})
		<-f.Failed()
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
			for _, path := range f.segmentPaths() {
				check(t, os.Remove(path))
			}
			for name, data := range folder {
				check(t, os.WriteFile(f.dir+"/"+name, []byte(data), 0o600))
			}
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

func TestIndexRuinedWhileOpenFailsTheStoreOnce(t *testing.T) {
	withStore(t, 0, func(t *testing.T, f *fixture) {
		f.fill(5000, 4, "queue")
		f.reopen()
		file, err := os.OpenFile(f.indexPath(), os.O_WRONLY, 0)
		check(t, err)
		_, err = file.WriteAt(make([]byte, len(readFile(t, f.indexPath()))-8192), 8192)
		check(t, errors.Join(err, file.Close()))
		f.Update(func(tx *Tx) {
			if _, ok := tx.Next(tx.List("queue"), 0); ok {
				t.Error("got an entry from a ruined index")
			}
		})
		<-f.Failed()
		_ = f.Close()
		f.open()
		f.expect("queue", 5000, 4)
	})
}
