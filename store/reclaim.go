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

// compaction carries what is live in the oldest segment to the end of the log.
//
// Segments are freed oldest first, so a removal never leaves the log before the
// entry that it removed, and replaying what remains gives the whole state.
type compaction struct {
	tx         *Tx
	evacuation catalog.Evacuation
	moved      map[uint32]record.Position // by old offset, so that shared bodies stay shared
}

func (c *compaction) CarryValue(key string, data []byte) int {
	c.tx.Put(key, data)
	return len(key) + len(data)
}

func (c *compaction) CarryEntry(list *catalog.List, e record.Entry) (_ record.Entry, copiedBytes int, err error) {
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

// reclaim takes one small step towards freeing the oldest segment, and reports whether it did.
func (s *Store) reclaim(calm bool) bool {
	m := &s.maintainer
	if m.unfreed != nil {
		return s.removeFiles(calm)
	}
	if m.compaction == nil && !s.startCompaction(calm) {
		return false
	}
	var done, ahead bool
	var end record.Position
	s.Update(func(tx *Tx) {
		before := s.log.Total()
		evacuation := &m.compaction.evacuation
		if s.log.End().Segment() == evacuation.Segment {
			s.log.Roll()
		}
		var err error
		if done, err = s.catalog.Evacuate(evacuation, int(s.limits.stepBytes), m.compaction); err != nil {
			s.fail(fmt.Errorf("compact the log: %w", err))
		} else if done {
			s.floor = max(s.floor, evacuation.Segment+1)
			s.changes.Floor(s.floor)
			tx.logClock()
		}
		s.endRecord()
		m.ownBytes += s.log.Total() - before
		end, ahead = s.log.End(), s.log.Total()-s.syncedTotal > s.limits.unsyncedBytes/4
	})
	if (done || ahead) && s.waitSynced(end) != nil {
		return false
	}
	if done {
		m.compaction = nil
		return s.freeOldest(calm)
	}
	return true
}

func (s *Store) startCompaction(calm bool) bool {
	var oldest journal.Segment
	var liveBytes int64
	var worthwhile bool
	s.Update(func(*Tx) {
		oldest = s.log.Segments()[0]
		liveBytes = s.liveBytes(oldest)
		worthwhile = s.exports == 0 && s.worthCompacting(calm)
	})
	if !worthwhile {
		return false
	}
	// Copying must not use up the space that removals need.
	if freeBytes, known := s.checkSpace(); known && liveBytes > 0 && freeBytes < liveBytes+s.limits.stepBytes {
		return freeBytes+s.ballast.bytes.Load() >= liveBytes+s.limits.stepBytes && s.dropBallast() && s.startCompaction(calm)
	}
	s.maintainer.compaction = &compaction{
		tx: &s.tx, evacuation: catalog.Evacuation{Segment: oldest.Number}, moved: map[uint32]record.Position{},
	}
	return true
}

// worthCompacting is called with the lock held. Unless the disk is short of room, it
// waits until there is more garbage than live data, which bounds the copying
// at one byte for each byte freed.
func (s *Store) worthCompacting(calm bool) bool {
	segments := s.log.Segments()
	if len(segments) > 1 && (s.liveBytes(segments[0]) <= segments[0].Bytes/negligibleShare || s.findingIn(segments[0].Number) >= 0) {
		return true
	}
	var live, garbage int64
	for _, segment := range segments {
		needed := s.liveBytes(segment)
		live, garbage = live+needed, garbage+segment.Bytes-needed
	}
	// Framing that a copy would need again is not garbage.
	garbage -= s.catalog.NameBytes() + int64(len(segments))*minSegmentBytes
	slack := s.limits.slackBytes
	switch short := s.leastShortfall(); {
	case short > 0 && garbage > short+slack/4:
		return true // however much must be copied, since nothing else may make room for what waits
	case s.full():
		return garbage > min(live/8, max(live/64, s.limits.reserveBytes/4))+slack/4
	case calm:
		return garbage > live+slack
	default:
		return garbage > live+2*s.limits.segmentBytes
	}
}

// freeing is a segment that the log is done with.
type freeing struct {
	journal.Segment
	damaged bool
	tried   bool
}

// freeOldest lets go of a segment whose evacuation is on disk, and reports whether it did.
func (s *Store) freeOldest(calm bool) bool {
	m := &s.maintainer
	var replayed bool
	s.Update(func(*Tx) {
		if s.exports > 0 {
			return
		}
		oldest := s.log.Segments()[0]
		m.unfreed, replayed = &freeing{Segment: oldest, damaged: s.findingIn(oldest.Number) >= 0}, s.saved.end.Segment() <= oldest.Number
		s.log.Forget()
		s.catalog.Forget(oldest.Number)
		delete(m.measured, oldest.Number)
	})
	if replayed {
		// If there is no space for this, the segment goes anyway, and a restart rebuilds the index.
		s.checkpoint()
	}
	return m.unfreed != nil && s.err() == nil && s.removeFiles(calm)
}

// removeFiles reports whether it could. A busy store keeps the segment's file for its next.
func (s *Store) removeFiles(calm bool) bool {
	oldest, w := s.maintainer.unfreed, s.committer.writer
	err := w.RemoveMirror(oldest.Number)
	switch {
	case err != nil:
	case oldest.damaged && !s.full():
		err = errors.Join(s.folder.SetAside(oldest.Number), s.folder.PruneAside(keptAside))
	case calm || s.pressed() || oldest.tried:
		err = s.folder.Remove(oldest.Number)
	default:
		err = w.Recycle(oldest.Segment)
	}
	if oldest.tried = true; err != nil {
		s.putOff(fmt.Errorf("free a segment: %w", err))
		return false
	}
	s.maintainer.unfreed = nil
	s.logBytes.Add(-oldest.Bytes)
	s.Update((*Tx).measureFullest)
	s.checkSpace()
	return true
}

// stopRecycling returns the space that reusing files takes.
func (s *Store) stopRecycling() {
	c := &s.committer
	if err := c.writer.DropSpare(); err != nil {
		s.putOff(fmt.Errorf("free a spare segment: %w", err))
	}
	if c.writer.PaddingBytes() > 0 {
		c.trimWanted.Store(true)
		signal(c.wake)
	}
}
