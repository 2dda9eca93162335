package store

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/store/internal/journal"
)

// mirrorKeeper gives up the mirrors of finished segments when room is short, and makes them again. It belongs to the maintainer.
type mirrorKeeper struct {
	store *Store
	// The segments before soundBelow are known to have their mirrors.
	soundBelow uint32
}

// finished returns the sound segments from a number on that are no longer written.
func (k *mirrorKeeper) finished(from uint32) (finished []journal.Segment) {
	s := k.store
	s.Update(func(*Tx) {
		for _, segment := range slices.Backward(s.log.Segments()) {
			if segment.Number < from {
				break
			} else if segment.Number < s.synced.Segment() && s.damageIn(segment.Number) < 0 {
				finished = append(finished, segment)
			}
		}
	})
	slices.Reverse(finished)
	return finished
}

// makeRoom frees some bytes for a compaction, from the files that the log can do without, if those have enough.
// Removals and checkpoints are never refused, so they can eat into the reserve, and only compaction wins space back.
// What they took is in the index, or once more in the mirrors, which are given up last since they guard against damage.
func (k *mirrorKeeper) makeRoom(bytes int64) bool {
	s, finished := k.store, k.finished(0)
	w, sizes := s.committer.writer, make([]int64, len(finished))
	var mirrorBytes int64
	for i, segment := range finished {
		sizes[i], _ = w.InspectMirror(segment.Number)
		mirrorBytes += sizes[i]
	}
	spare := func() int64 { return s.ballast.bytes.Load() + s.index.FileBytes() + mirrorBytes }
	goal := spare() - bytes
	if goal < 0 {
		return false
	}
	if s.ballast.drop(); spare() > goal && s.index.FileBytes() > 0 && s.discardIndex() {
		s.maintainer.indexStuck.Store(true) // or the next checkpoint would take the room back
	}
	for i, segment := range finished {
		if spare() <= goal || w.RemoveMirror(segment.Number) != nil {
			break
		}
		mirrorBytes, k.soundBelow = mirrorBytes-sizes[i], 0
	}
	return spare() <= goal
}

// restore makes one missing mirror again, if there is room. It reports whether to call it again.
func (k *mirrorKeeper) restore() bool {
	s, w := k.store, k.store.committer.writer
	for _, segment := range k.finished(k.soundBelow) {
		if _, sound := w.InspectMirror(segment.Number); sound {
			k.soundBelow = segment.Number + 1
			continue
		}
		if freeBytes := s.freeBytes.Load(); s.needsSpace() || freeBytes >= 0 && freeBytes < 2*segment.Bytes {
			return false
		}
		k.soundBelow = segment.Number + 1
		if err := w.RestoreMirror(segment); err != nil {
			s.retryLater(fmt.Errorf("copy a segment's changes again: %w", err))
		}
		return true
	}
	return false
}
