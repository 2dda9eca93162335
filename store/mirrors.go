package store

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/store/internal/journal"
)

// finishedSegments returns the sound segments that are no longer written. Only their mirrors can be given up, and made again.
func (s *Store) finishedSegments() (finished []journal.Segment) {
	s.Update(func(*Tx) {
		finished = slices.DeleteFunc(slices.Clone(s.log.Segments()), func(g journal.Segment) bool {
			return s.damageIn(g.Number) >= 0 || g.Number >= s.synced.Segment()
		})
	})
	return finished
}

// makeRoom frees some bytes for a compaction, from the files that the log can do without, if those have enough.
// Removals and checkpoints are never refused, so they can eat into the reserve, and only compaction wins space back.
// What they took is in the index, or once more in the mirrors, which are given up last since they guard against damage.
func (s *Store) makeRoom(bytes int64) bool {
	w, finished := s.committer.writer, s.finishedSegments()
	var mirrorBytes int64
	for _, segment := range finished {
		size, _ := w.InspectMirror(segment.Number)
		mirrorBytes += size
	}
	spare := func() int64 { return s.ballast.bytes.Load() + s.index.FileBytes() + mirrorBytes }
	goal := spare() - bytes
	if goal < 0 {
		return false
	}
	if s.dropBallast(); spare() > goal && s.index.FileBytes() > 0 && s.discardIndex() {
		s.maintainer.indexStuck.Store(true) // or the next checkpoint would take the room back
	}
	for _, segment := range finished {
		size, _ := w.InspectMirror(segment.Number)
		if spare() <= goal || w.RemoveMirror(segment.Number) != nil {
			break
		}
		mirrorBytes, s.maintainer.mirroredBelow = mirrorBytes-size, 0
	}
	return spare() <= goal
}

// restoreMirror makes one missing mirror again, if there is room. It reports whether to call it again.
func (s *Store) restoreMirror() bool {
	m, w := &s.maintainer, s.committer.writer
	for _, segment := range s.finishedSegments() {
		if segment.Number < m.mirroredBelow {
			continue
		}
		if _, sound := w.InspectMirror(segment.Number); sound {
			m.mirroredBelow = segment.Number + 1
			continue
		}
		if freeBytes := s.freeBytes.Load(); s.needsSpace() || freeBytes >= 0 && freeBytes < 2*segment.Bytes {
			return false
		}
		m.mirroredBelow = segment.Number + 1
		if err := w.RestoreMirror(segment); err != nil {
			s.retryLater(fmt.Errorf("copy a segment's changes again: %w", err))
		}
		return true
	}
	return false
}
