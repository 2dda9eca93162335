package store

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

func openForBenchmark(b *testing.B, dir string) *Store {
	s, err := Open(dir, Options{})
	check(b, err)
	b.Cleanup(func() { check(b, s.Close()) })
	return s
}

// produce appends count messages in updates of batch, as a front end would, and calls also in each update.
func produce(b *testing.B, s *Store, count, batch int, payload []byte, also func(tx *Tx, list *List)) {
	confirm := func(*Tx) {}
	for sent := 0; sent < count; sent += batch {
		if err := s.WaitRoom(b.Context()); err != nil {
			b.Fatal(err)
		}
		s.Update(func(tx *Tx) {
			list := tx.List("queue")
			for i := range min(batch, count-sent) {
				tx.Append(list, Entry{Key: uint64(sent + i + 1), Born: tx.Now(), Body: tx.Write(payload)})
			}
			also(tx, list)
			tx.AfterSync(confirm)
		})
	}
	commitTo(b, s, func(*Tx) {})
}

// consume reads and removes entries from the head until keep are left.
func consume(b *testing.B, tx *Tx, list *List, keep int) {
	for list.Len() > keep {
		e, _ := tx.Next(list, 0)
		if _, err := tx.Read(e.Body); err != nil {
			b.Fatal(err)
		}
		tx.Remove(list, e.Key)
	}
}

// BenchmarkFlow appends, syncs, reads and removes each message.
func BenchmarkFlow(b *testing.B) {
	for _, c := range [][2]int{{256, 1}, {256, 64}, {1024, 64}} {
		b.Run(fmt.Sprintf("%dB/batch%d", c[0], c[1]), func(b *testing.B) {
			s := openForBenchmark(b, b.TempDir())
			b.ReportAllocs()
			b.ResetTimer()
			produce(b, s, b.N, c[1], make([]byte, c[0]), func(tx *Tx, list *List) { consume(b, tx, list, 1000) })
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}

// BenchmarkConfirm waits for each message's fsync before it sends the next.
func BenchmarkConfirm(b *testing.B) {
	s, payload := openForBenchmark(b, b.TempDir()), make([]byte, 256)
	for b.Loop() {
		commitTo(b, s, func(tx *Tx) { tx.Write(payload) })
	}
}

func BenchmarkEmptyUpdate(b *testing.B) {
	s := openForBenchmark(b, b.TempDir())
	for b.Loop() {
		s.Update(func(*Tx) {})
	}
}

// BenchmarkBacklog holds ten million messages, reopens them as after a kill and without the index, and drains them.
func BenchmarkBacklog(b *testing.B) {
	for b.Loop() {
		dir := b.TempDir()
		s, err := Open(dir, Options{})
		check(b, err)
		produce(b, s, 10_000_000, 100, make([]byte, 64), func(*Tx, *List) {})
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
		b.ReportMetric(float64(s.index.FileBytes()>>20), "index-MiB")

		for _, metric := range []string{"reopen-s", "rebuild-s"} {
			s.fail(os.ErrProcessDone) // so that Close saves nothing
			_ = s.Close()
			if metric == "rebuild-s" {
				check(b, os.Remove(filepath.Join(dir, "index.db")))
			}
			start := time.Now()
			s, err = Open(dir, Options{})
			check(b, err)
			b.ReportMetric(time.Since(start).Seconds(), metric)
		}

		start := time.Now()
		for keep := 10_000_000; keep >= 0; keep -= 100 {
			s.Update(func(tx *Tx) { consume(b, tx, tx.List("queue"), keep) })
		}
		b.ReportMetric(10_000_000/time.Since(start).Seconds(), "drained-msg/s")
		check(b, s.Close())
	}
}
