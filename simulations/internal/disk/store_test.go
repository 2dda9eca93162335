package disk

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
)

var seeds = flag.Int("seeds", 20, "how many seeds the power cut test tries")

// machine runs a store whose whole state follows from the number of steps it has taken.
// Step n queues message n, and moves the one that is then a window old: every
// tenth to two slow lists, which keep the last dozen, and the rest nowhere.
type machine struct {
	t         *testing.T
	disk      *Disk
	store     *store.Store
	options   store.Options
	log       strings.Builder
	confirmed atomic.Uint64
}

const window, slowEvery, slowKept = 20, 10, 12

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withMachine(t *testing.T, seed uint64, options Options, segmentBytes int64, test func(m *machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, disk: New(seed, t.TempDir(), options)}
		m.options = store.Options{SegmentBytes: segmentBytes, Logger: slog.New(slog.NewTextHandler(&m.log, nil))}
		defer func() {
			m.disk.Crash()
			m.stop()
			must(t, m.disk.Close())
		}()
		test(m)
	})
}

func message(n uint64) []byte {
	repeats := int(n * 37 % 200)
	if n%100 == 70 {
		repeats = 33 << 10 // the store holds a large body back until it is appended
	}
	return bytes.Repeat(binary.AppendUvarint(nil, n), repeats)
}

func stepsTaken(tx *store.Tx) uint64 {
	value, _ := tx.Get("steps")
	n, _ := binary.Uvarint(value)
	return n
}

func (m *machine) step(tx *store.Tx) {
	n, queue := stepsTaken(tx)+1, tx.List("queue")
	tx.Put("steps", binary.AppendUvarint(nil, n))
	tx.Append(queue, store.Entry{Key: n, Body: tx.Write(message(n))})
	tx.Write([]byte("a second body, so that some steps span two segments"))
	if e, ok := tx.Next(queue, 0); ok && queue.Len() > window {
		tx.Remove(queue, e.Key)
		for _, name := range []string{"slow/a", "slow/b"} {
			if e.Key%slowEvery == 0 {
				tx.Append(tx.List(name), e)
				tx.Trim(tx.List(name), max(e.Key, slowEvery*slowKept)-slowEvery*slowKept)
			}
		}
	}
	if n%3 == 0 {
		tx.AfterSync(func(*store.Tx) { m.confirmed.Store(n) })
	}
}

// boot opens the store and checks it, unless the power goes first.
func (m *machine) boot() bool {
	m.options.Disk = m.disk.Mount()
	var err error
	if m.store, err = store.Open("data", m.options); errors.Is(err, ErrGone) {
		return false
	}
	must(m.t, err)
	m.store.Update(func(tx *store.Tx) {
		n := stepsTaken(tx)
		if n < m.confirmed.Load() {
			m.t.Fatalf("step %d was confirmed, but the store has %d", m.confirmed.Load(), n)
		}
		m.confirmed.Store(n) // whatever Open finds must be durable too
		moved := max(n, window) - window
		m.expect(tx, "queue", moved+1, n, 1)
		first := (max(moved/slowEvery, slowKept) - slowKept + 1) * slowEvery
		m.expect(tx, "slow/a", first, moved, slowEvery)
		m.expect(tx, "slow/b", first, moved, slowEvery)
	})
	return true
}

func (m *machine) expect(tx *store.Tx, name string, first, last, stride uint64) {
	after := uint64(0)
	for key := first; key <= last; key += stride {
		e, _ := tx.Next(tx.List(name), after)
		data, err := tx.Read(e.Body)
		if e.Key != key || err != nil || !bytes.Equal(data, message(key)) {
			m.t.Fatalf("%s: got key %d (error %v), want message %d", name, e.Key, err, key)
		}
		after = key
	}
	if got := tx.List(name).Last(); got != after {
		m.t.Fatalf("%s ends at %d, want %d", name, got, after)
	}
}

// work takes steps until they are done or the store fails.
func (m *machine) work(steps int, random *rand.Rand) {
	for ; steps > 0 && m.store.WaitRoom(m.t.Context()) == nil; steps-- {
		m.store.Update(m.step)
		time.Sleep([]time.Duration{0, 0, 1, 1, 2, 9, 20, 1500}[random.IntN(8)] * time.Millisecond)
	}
}

func (m *machine) stop() {
	if m.store != nil {
		if err := m.store.Close(); err != nil && !errors.Is(err, ErrGone) {
			m.t.Error(err)
		}
		m.store = nil
	}
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	for operation, reached := 1, true; reached && !t.Failed(); operation++ {
		withMachine(t, uint64(operation), Options{SyncLatency: time.Millisecond}, 2<<10, func(m *machine) {
			m.disk.PowerCutAfter(operation)
			if m.boot() {
				m.work(120, rand.New(rand.NewPCG(1, 1)))
				m.stop()
			}
			reached = m.disk.life == nil
			// Then at each operation of recovery in turn, until one gets through.
			for again := 1; ; again++ {
				if m.disk.PowerCutAfter(again); m.boot() {
					break
				}
			}
		})
		if !reached && operation < 200 {
			t.Fatalf("the workload has only %d operations", operation)
		}
	}
}

// A crash leaves writes and names that read back well but are not durable, and the next life must not trust them.
func TestCrashAtEveryOperationThenPowerCut(t *testing.T) {
	for operation, reached := 1, true; reached && !t.Failed(); operation++ {
		withMachine(t, uint64(operation), Options{SyncLatency: time.Millisecond}, 2<<10, func(m *machine) {
			random := rand.New(rand.NewPCG(1, 1))
			m.disk.CrashAfter(operation)
			if m.boot() {
				m.work(120, random)
				m.stop()
			}
			reached = m.disk.life == nil
			m.disk.CrashAfter(0)
			m.boot()
			m.work(3, random)
			time.Sleep(10 * time.Millisecond) // for a confirm
			m.disk.PowerCut()
			m.stop()
			m.boot()
		})
	}
}

func TestRandomCrashesAndPowerCuts(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			options := Options{SyncLatency: time.Duration(seed%3) * 4 * time.Millisecond}
			withMachine(t, seed, options, 1<<(10+seed%5), func(m *machine) {
				random := rand.New(rand.NewPCG(seed, 2))
				for range 30 {
					[]func(int){m.disk.CrashAfter, m.disk.PowerCutAfter}[random.IntN(2)](random.IntN(2) * random.IntN(200))
					if m.boot() {
						m.work(random.IntN(3)*random.IntN(60), random)
					}
					if m.disk.Fill(random.IntN(5) == 0); m.store != nil {
						m.store.Update(m.step)
						time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond >> random.IntN(12))
					}
					[]func(){m.disk.Crash, m.disk.PowerCut}[random.IntN(2)]()
					m.stop()
					m.disk.Fill(false)
				}
				m.disk.PowerCutAfter(0)
				m.boot()
			})
		})
	}
}

func TestStoreOpensAndResumesOnAFilledDisk(t *testing.T) {
	withMachine(t, 1, Options{SyncLatency: time.Millisecond}, 4<<10, func(m *machine) {
		random := rand.New(rand.NewPCG(1, 1))
		m.boot()
		m.work(200, random)
		time.Sleep(time.Second) // so that the crash loses no step
		m.disk.Fill(true)
		m.disk.Crash()
		m.stop()
		if m.boot(); !m.store.Health().Full {
			m.t.Fatal("the store does not know that the disk is full")
		}
		time.AfterFunc(time.Hour, func() { m.disk.Fill(false) })
		m.work(100, random)
		if m.stop(); m.confirmed.Load() != 300 || strings.Contains(m.log.String(), "rebuilding") {
			m.t.Fatalf("%d steps confirmed; log:\n%s", m.confirmed.Load(), &m.log)
		}
	})
}

func TestDrainFreesADiskThatTheStoreFilled(t *testing.T) {
	const capacityBytes = 8 << 20
	withMachine(t, 1, Options{SyncLatency: time.Millisecond, CapacityBytes: capacityBytes}, 0, func(m *machine) {
		m.boot()
		hasRoom := func() bool {
			ctx, cancel := context.WithTimeout(m.t.Context(), time.Minute)
			defer cancel()
			return m.store.WaitRoom(ctx) == nil
		}
		// Every segment holds both lists, so no space returns without copying.
		for key := uint64(1); hasRoom(); key++ {
			m.store.Update(func(tx *store.Tx) {
				tx.Append(tx.List(fmt.Sprint(key%3 == 0)), store.Entry{Key: key, Body: tx.Write(make([]byte, 1000))})
			})
		}
		if used := m.disk.UsedBytes(); used < capacityBytes*3/4 || !m.store.Health().Full {
			m.t.Fatalf("blocked at %d bytes; health %+v", used, m.store.Health())
		}
		m.store.Update(func(tx *store.Tx) { tx.Drop(tx.List("true")) })
		if !hasRoom() || m.disk.PeakBytes() >= capacityBytes {
			m.t.Fatalf("health %+v, peak %d", m.store.Health(), m.disk.PeakBytes())
		}
	})
}

// The oldest segments are wholly live, so freeing any space takes room for a whole one.
func TestDrainFreesADiskWhoseReserveHasGoneOnChanges(t *testing.T) {
	const capacityBytes, segmentBytes = 4 << 20, 128 << 10
	withMachine(t, 1, Options{SyncLatency: time.Millisecond, CapacityBytes: capacityBytes}, 0, func(m *machine) {
		m.boot()
		add := func(list string, size int) {
			m.store.Update(func(tx *store.Tx) {
				tx.Append(tx.List(list), store.Entry{Key: tx.List(list).Last() + 1, Body: tx.Write(make([]byte, size))})
			})
			time.Sleep(10 * time.Millisecond)
		}
		for range 1000 {
			add("kept", 1000)
		}
		// These stand for the small writes that are never refused.
		for m.disk.UsedBytes()-m.disk.sizeOf("data/ballast") < capacityBytes-segmentBytes*3/4 {
			add("drained", 1000)
		}
		m.store.Update(func(tx *store.Tx) { tx.Drop(tx.List("drained")) })
		time.Sleep(time.Minute)
		if health := m.store.Health(); health.Full || health.DiskBytes > capacityBytes/2 {
			m.t.Fatalf("health %+v", health)
		}
		m.disk.PowerCut()
		m.stop()
		m.boot()
		m.store.Update(func(tx *store.Tx) {
			if kept, damage := tx.List("kept").Len(), tx.Damage(); kept != 1000 || len(damage) > 0 {
				m.t.Errorf("%d messages are left, with the damage %v", kept, damage)
			}
		})
	})
}

func (d *Disk) sizeOf(path string) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if node := d.files[path]; node != nil {
		return node.size
	}
	return 0
}

// A runaway program takes whatever room appears, so the ballast must not be given up all at once.
func TestDrainFreesADiskThatAnotherProgramKeepsFull(t *testing.T) {
	withMachine(t, 1, Options{SyncLatency: time.Millisecond, CapacityBytes: 8 << 20}, 0, func(m *machine) {
		const count = 4000
		m.boot()
		for key := uint64(1); key <= count; key++ {
			must(m.t, m.store.WaitRoom(m.t.Context()))
			m.store.Update(func(tx *store.Tx) {
				tx.Append(tx.List("queue"), store.Entry{Key: key, Body: tx.Write(make([]byte, 1000))})
			})
		}
		time.Sleep(5 * time.Second)
		// It writes until it has needed the ballast a few times.
		for whole, needed := m.disk.sizeOf("data/ballast"), 0; needed < 20; {
			m.disk.Crowd(true)
			if m.disk.sizeOf("data/ballast") < whole {
				needed++
			}
			m.store.Update(func(tx *store.Tx) { tx.Put("busy", make([]byte, 1000)) })
			time.Sleep(10 * time.Millisecond)
		}
		m.disk.Crowd(true)
		for key := uint64(1); key <= count; key++ {
			m.store.Update(func(tx *store.Tx) { tx.Remove(tx.List("queue"), key) })
		}
		if time.Sleep(time.Minute); !m.store.HasRoom() {
			m.t.Fatalf("health %+v", m.store.Health())
		}
	})
}

func TestPauseHoldsConfirmsAndWipeForgets(t *testing.T) {
	withMachine(t, 1, Options{}, 1<<10, func(m *machine) {
		random := rand.New(rand.NewPCG(1, 1))
		m.boot()
		for i, paused := range []bool{true, false} {
			m.disk.Pause(paused)
			m.work(30, random)
			if time.Sleep(time.Minute); m.confirmed.Load() != uint64(60*i) {
				m.t.Fatalf("%d steps confirmed with paused = %v", m.confirmed.Load(), paused)
			}
		}
		m.disk.Wipe()
		m.stop()
		m.confirmed.Store(0)
		if m.boot(); m.confirmed.Load() != 0 || m.disk.UsedBytes() > 100 {
			m.t.Fatalf("%d steps and %d bytes survived", m.confirmed.Load(), m.disk.UsedBytes())
		}
		must(m.t, m.disk.Close())
		if left, _ := os.ReadDir(m.disk.scratchDir); len(left) > 0 {
			m.t.Fatalf("Close left %v", left)
		}
	})
}
