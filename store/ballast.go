package store

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync/atomic"
)

const (
	ballastName     = "ballast"
	minBallastBytes = 64 << 10
	// ballastStepBytes allows for the rounding to blocks.
	ballastStepBytes = 4 << 10
)

// ballast is a file that only reserves disk space. When another program fills the disk, the store
// shrinks this file to make room for logging removals, which in turn lets it free its own segments.
type ballast struct {
	disk  Disk
	path  string
	bytes atomic.Int64
	drops atomic.Int64
}

func (b *ballast) measure() {
	if file, err := b.disk.Open(b.path, false); err == nil {
		size, _ := file.Size()
		b.bytes.Store(size)
		_ = file.Close() // nothing was written through it
	}
}

// shrink frees only the given bytes, because whatever filled the disk may take any more. It reports whether it freed any.
func (b *ballast) shrink(bytes int64) bool {
	left := b.bytes.Load() - bytes
	if left > 0 {
		if file, err := b.disk.Open(b.path, false); err == nil {
			b.drops.Add(1)
			if errors.Join(file.Truncate(left), file.Close()) == nil {
				b.bytes.Store(left)
				return true
			}
		}
	}
	return b.drop()
}

// drop reports whether it freed any space. Any goroutine may call it.
func (b *ballast) drop() bool {
	if b.bytes.Load() == 0 {
		return false
	}
	b.drops.Add(1)
	err := b.disk.Remove(b.path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		b.bytes.Store(0)
	}
	return err == nil
}

// grow adds to the file in steps, and stops if somebody takes from it meanwhile.
func (b *ballast) grow(wanted, step int64) {
	had, drops := b.bytes.Load(), b.drops.Load()
	file, err := b.disk.Open(b.path, true)
	if err != nil {
		return
	}
	noise := make([]byte, step) // zeros would take no space on a file system that compresses
	random := rand.NewChaCha8([32]byte{})
	for offset := had; offset < wanted && err == nil && drops == b.drops.Load(); offset += step {
		_, _ = random.Read(noise)
		_, err = file.WriteAt(noise, offset)
	}
	_ = file.Close() // its contents do not matter
	b.measure()
}

// trimBallast keeps the file near a quarter of the backlog, up to what may be unsynced and a few steps of compaction.
func (s *Store) trimBallast() {
	least := min(minBallastBytes, s.limits.quietBytes)
	wanted := min(max(s.Health().LiveBytes/4, least), s.limits.unsyncedBytes+4*s.limits.stepBytes)
	if s.ballast.bytes.Load() > max(s.logBytes.Load(), 2*least) {
		s.ballast.drop()
	}
	if s.ballast.bytes.Load() > wanted/2 || s.full() {
		return
	}
	if freeBytes, known := s.checkSpace(); !known || freeBytes >= s.reserve(0)+2*wanted {
		s.ballast.grow(wanted, least)
	}
}
