package store

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
)

// A finished segment is freed as soon as it is the oldest and at most 1/negligibleShare of it is live.
const negligibleShare = 32

// compactor decides when the oldest segment is worth freeing, and frees it. It belongs to the maintainer.
type compactor struct {
	store      *Store
	compaction *compaction
	unfreed    *retiredSegment // a segment whose files are yet to be removed
	measured   map[uint32]scanResult
	// evict is a damaged segment that keeps the log from being copied to a replica. It belongs to the store's lock.
	evict uint32

	// These belong to the store's lock too. neededBytes is as of the last tick.
	neededBytes int64
	draining    bool
}

// noteNeededLocked finds whether a backlog is leaving so fast that a copy of its rest would be garbage within seconds.
// Removals take few bytes of log, so such a store looks quiet.
func (c *compactor) noteNeededLocked(bytes int64) {
	c.draining, c.neededBytes = bytes > c.store.limits.slackBytes && c.neededBytes-bytes > bytes/8, bytes
}

// compaction copies the live data of the oldest segment to the end of the log.
//
// Segments are freed oldest first, so a removal never leaves the log before the
// entry that it removed, and replaying what remains gives the whole state.
type compaction struct {
	tx         *Tx
	relocation catalog.Relocation
	moved      map[uint32]record.Position // by old offset, so that shared bodies stay shared
}

func (c *compaction) CopyValue(key string, data []byte) int {
	c.tx.Put(key, data)
	return len(key) + len(data)
}

func (c *compaction) CopyEntry(list *catalog.List, e record.Entry) (_ record.Entry, copiedBytes int, err error) {
	s, offset := c.tx.store, uint32(e.BodyAt.Offset())
	at, found := c.moved[offset]
	if !found {
		var data []byte
		if e.BodyBytes > 0 {
			data, err = s.readBody(e.BodyAt, e.BodyBytes)
		}
		if errors.Is(err, ErrDamaged) {
			at, err = s.log.Nowhere(), nil // the list's owner counts it
		} else if err == nil {
			at, _, err = s.log.AddBody([][]byte{data})
		}
		if err != nil {
			return e, 0, err
		}
		c.moved[offset], copiedBytes = at, len(data)
	}
	if e.BodyAt = at; !e.Transient {
		s.changes.Place(list.Label(), e)
	}
	return e, copiedBytes, nil
}

// step takes one small step towards freeing the oldest segment, and reports whether it did.
func (c *compactor) step(quiet bool) bool {
	s := c.store
	if c.unfreed != nil {
		return c.removeFiles(quiet)
	}
	if c.compaction == nil && !c.startCompaction(quiet) {
		return false
	}
	var done, ahead bool
	var end record.Position
	s.Update(func(tx *Tx) {
		before := s.log.Total()
		relocation := &c.compaction.relocation
		if s.log.End().Segment() == relocation.Segment {
			s.log.Roll()
		}
		var err error
		if done, err = s.catalog.Relocate(relocation, int(s.limits.stepBytes), c.compaction); err != nil {
			s.fail(fmt.Errorf("compact the log: %w", err))
		} else if done {
			s.floor = max(s.floor, relocation.Segment+1)
			s.changes.Floor(s.floor)
			tx.logClock()
		}
		s.endRecord()
		s.maintainer.ownBytes += s.log.Total() - before
		end, ahead = s.log.End(), s.log.Total()-s.syncedTotal > s.limits.unsyncedBytes/4
	})
	if (done || ahead) && s.waitSynced(end) != nil {
		return false
	}
	if done {
		c.compaction = nil
		return c.freeOldest(quiet)
	}
	return true
}

func (c *compactor) startCompaction(quiet bool) bool {
	s := c.store
	var oldest journal.Segment
	var liveBytes int64
	var worthwhile bool
	s.Update(func(*Tx) {
		oldest = s.log.Segments()[0]
		liveBytes = c.liveBytesLocked(oldest)
		worthwhile = s.exports == 0 && c.worthCompactingLocked(quiet)
	})
	if !worthwhile {
		return false
	}
	// Copying must not use up the space that removals need.
	if freeBytes, known := s.checkSpace(); known && liveBytes > 0 && freeBytes < liveBytes+s.limits.stepBytes {
		if !s.mirrors.makeRoom(liveBytes + s.limits.stepBytes - freeBytes) {
			return false
		}
	}
	c.compaction = &compaction{
		tx: &s.tx, relocation: catalog.Relocation{Segment: oldest.Number}, moved: map[uint32]record.Position{},
	}
	return true
}

// worthCompactingLocked reports whether to compact the oldest segment. Unless the disk is short of room, it
// waits until there is more garbage than live data, which bounds the copying
// at one byte for each byte freed.
func (c *compactor) worthCompactingLocked(quiet bool) bool {
	s := c.store
	segments := s.log.Segments()
	if len(segments) > 1 && (c.liveBytesLocked(segments[0]) <= segments[0].Bytes/negligibleShare || s.damageIn(segments[0].Number) >= 0) {
		return true
	}
	if segments[0].Number <= c.evict {
		return true
	}
	var live, garbage int64
	for _, segment := range segments {
		needed := c.liveBytesLocked(segment)
		live, garbage = live+needed, garbage+segment.Bytes-needed
	}
	// Framing that a copy would need again is not garbage.
	garbage -= s.catalog.NameBytes() + int64(len(segments))*minSegmentBytes
	slack := s.limits.slackBytes
	switch short := s.leastShortfallLocked(); {
	case short > 0 && garbage > short+slack/4:
		return true // however much must be copied, since nothing else may make room for what waits
	case s.full():
		return garbage > min(live/8, max(live/64, s.limits.reserveBytes/4))+slack/4
	case quiet && !c.draining:
		return garbage > live+slack
	default:
		return garbage > live+2*s.limits.segmentBytes
	}
}

// retiredSegment is a segment that the log is done with.
type retiredSegment struct {
	journal.Segment
	damaged bool
	tried   bool
}

// freeOldest releases a segment whose relocation is on disk, and reports whether it did.
func (c *compactor) freeOldest(quiet bool) bool {
	s := c.store
	var replayed bool
	s.Update(func(*Tx) {
		if s.exports > 0 {
			return
		}
		oldest := s.log.Segments()[0]
		c.unfreed, replayed = &retiredSegment{Segment: oldest, damaged: s.damageIn(oldest.Number) >= 0}, s.saved.end.Segment() <= oldest.Number
		s.log.Forget()
		s.catalog.Forget(oldest.Number)
		delete(c.measured, oldest.Number)
	})
	if replayed {
		// If there is no space for this, the segment goes anyway, and a restart rebuilds the index.
		s.checkpoint()
	}
	return c.unfreed != nil && s.err() == nil && c.removeFiles(quiet)
}

// removeFiles reports whether it could. A busy store keeps the segment's file for its next.
func (c *compactor) removeFiles(quiet bool) bool {
	s := c.store
	oldest, w := c.unfreed, s.committer.writer
	err := w.RemoveMirror(oldest.Number)
	switch {
	case err != nil:
	case oldest.damaged && !s.full():
		err = errors.Join(s.folder.SetAside(oldest.Number), s.folder.PruneAside(keptAside))
	case quiet || s.needsSpace() || oldest.tried:
		err = s.folder.Remove(oldest.Number)
	default:
		err = w.Recycle(oldest.Segment)
	}
	if oldest.tried = true; err != nil {
		s.retryLater(fmt.Errorf("free a segment: %w", err))
		return false
	}
	c.unfreed = nil
	s.logBytes.Add(-oldest.Bytes)
	s.Update((*Tx).measureFullest)
	s.checkSpace()
	return true
}

// stopRecycling returns the space that reusing files takes.
func (s *Store) stopRecycling() {
	c := &s.committer
	if err := c.writer.DropSpare(); err != nil {
		s.retryLater(fmt.Errorf("free a spare segment: %w", err))
	}
	if c.writer.PaddingBytes() > 0 {
		c.trimWanted.Store(true)
		c.wake.Raise()
	}
}
