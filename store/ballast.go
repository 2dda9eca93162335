package store

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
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
	bytes atomic.Int64
	drops atomic.Int64
}

func (s *Store) ballastPath() string { return filepath.Join(s.folder.Dir, ballastName) }

func (s *Store) measureBallast() {
	if file, err := s.disk.Open(s.ballastPath(), false); err == nil {
		size, _ := file.Size()
		s.ballast.bytes.Store(size)
		_ = file.Close() // nothing was written through it
	}
}

// shrinkBallast frees only the given bytes, because whatever filled the disk may take any more. It reports whether it freed any.
func (s *Store) shrinkBallast(bytes int64) bool {
	left := s.ballast.bytes.Load() - bytes
	if left > 0 {
		if file, err := s.disk.Open(s.ballastPath(), false); err == nil {
			s.ballast.drops.Add(1)
			if errors.Join(file.Truncate(left), file.Close()) == nil {
				s.ballast.bytes.Store(left)
				return true
			}
		}
	}
	return s.dropBallast()
}

// dropBallast reports whether it freed any space. Any goroutine may call it.
func (s *Store) dropBallast() bool {
	if s.ballast.bytes.Load() == 0 {
		return false
	}
	s.ballast.drops.Add(1)
	err := s.disk.Remove(s.ballastPath())
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		s.ballast.bytes.Store(0)
	}
	return err == nil
}

// trimBallast keeps the file near a quarter of the backlog, up to what may be unsynced and a few steps of compaction.
func (s *Store) trimBallast() {
	least := min(minBallastBytes, s.limits.quietBytes)
	wanted := min(max(s.Health().LiveBytes/4, least), s.limits.unsyncedBytes+4*s.limits.stepBytes)
	if s.ballast.bytes.Load() > max(s.logBytes.Load(), 2*least) {
		s.dropBallast()
	}
	had, drops := s.ballast.bytes.Load(), s.ballast.drops.Load()
	if had > wanted/2 || s.full() {
		return
	}
	if freeBytes, known := s.checkSpace(); known && freeBytes < s.reserve(0)+2*wanted {
		return
	}
	file, err := s.disk.Open(s.ballastPath(), true)
	if err != nil {
		return
	}
	noise := make([]byte, least) // zeros would take no space on a file system that compresses
	random := rand.NewChaCha8([32]byte{})
	for offset := had; offset < wanted && err == nil && drops == s.ballast.drops.Load(); offset += least {
		_, _ = random.Read(noise)
		_, err = file.WriteAt(noise, offset)
	}
	_ = file.Close() // its contents do not matter
	s.measureBallast()
}
