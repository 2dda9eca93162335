package store

import (
	"fmt"
	"math"
)

const (
	defaultSegmentBytes = 32 << 20
	minSegmentBytes     = 256
	maxSegmentBytes     = 512 << 20
	// The reserve of a disk of roomyDiskBytes or more also covers the largest
	// message twice: as it is let in, and as it is carried forward.
	roomyDiskBytes    = 1 << 30
	largeMessageBytes = 128 << 20
	// waiterBytes is a guess at the memory of an AfterSync callback.
	waiterBytes = 64
)

// limits are the sizes that follow from the size of a segment.
type limits struct {
	diskBytes    int64 // of the whole file system, or 0 if that is not known
	segmentBytes int64
	// unsyncedBytes is how far writers may run ahead of the disk.
	unsyncedBytes int64
	// reserveBytes of free space, at least, are kept for removals, for moves, and for carrying one segment forward.
	reserveBytes int64
	// moveBytes is the least room for which moving messages is worth starting.
	moveBytes int64
	// quietBytes in one tick, or fewer, make a store quiet. A quiet store tidies up more eagerly.
	quietBytes int64
	// slackBytes is the garbage that a quiet store leaves alone.
	slackBytes int64
	// stepBytes is how much compaction copies while it holds the lock.
	stepBytes int64
	// heldBytes may queue up in memory behind a write that finds no space.
	heldBytes int64
}

func newLimits(segmentBytes, diskBytes int64) limits {
	if segmentBytes == 0 {
		segmentBytes = defaultSegmentBytes
		if diskBytes > 0 {
			segmentBytes = min(segmentBytes, max(diskBytes/32, 16<<10))
		}
	}
	unsyncedBytes := min(max(segmentBytes/2, 16<<10), 16<<20)
	reserveBytes := 2*segmentBytes + 2*unsyncedBytes
	if diskBytes >= roomyDiskBytes {
		reserveBytes += min(diskBytes/16, 2*largeMessageBytes)
	}
	return limits{
		diskBytes:     diskBytes,
		segmentBytes:  segmentBytes,
		unsyncedBytes: unsyncedBytes,
		reserveBytes:  reserveBytes,
		moveBytes:     min(reserveBytes/12, 1<<20),
		quietBytes:    min(segmentBytes/4, 64<<10),
		slackBytes:    min(segmentBytes, 1<<20),
		stepBytes:     min(segmentBytes/4, 256<<10),
		heldBytes:     2 * largeMessageBytes,
	}
}

// limitHeldLocked stops the store before what it cannot write takes all memory. Update
// cannot wait, and none of that was confirmed.
func (s *Store) limitHeldLocked() {
	if held := s.log.Total() - s.takenTotal + waiterBytes*int64(len(s.waiting)); held > s.limits.heldBytes && !s.stopped() {
		s.fail(fmt.Errorf("the disk is full or failing, and %d bytes of unconfirmed changes wait in memory; free some space, or check the disk", held))
	}
}

// measureSpace asks the disk how much is free. One that cannot say is taken to have room.
func (s *Store) measureSpace() (freeBytes int64, known bool) {
	written := s.writtenTotal.Load() // first, so that a write under way counts twice and not never
	freeBytes, totalBytes, err := s.disk.Space(s.folder.Dir)
	freeBytes = max(freeBytes-s.replica.raftRoom(), 0)
	if known = err == nil && totalBytes > 0; known {
		s.fullAtTotal.Store(written + min(freeBytes, math.MaxInt64/2))
	} else {
		s.fullAtTotal.Store(math.MaxInt64 / 2)
	}
	return freeBytes, known
}

// checkSpace compares the free space with the reserve.
func (s *Store) checkSpace() (freeBytes int64, known bool) {
	freeBytes, known = s.measureSpace()
	reserve := s.reserve(0)
	low := known && freeBytes < reserve
	if known {
		s.freeBytes.Store(max(freeBytes-reserve, 0))
	} else {
		s.freeBytes.Store(-1)
	}
	critical := low && freeBytes < reserve/2+s.limits.moveBytes
	wasLow, wasCritical := s.spaceLow.Swap(low), s.spaceCritical.Swap(critical)
	if wasLow == low && wasCritical == critical {
		return freeBytes, known
	}
	if low && !wasLow {
		s.logger.Warn("the disk is nearly full: new messages wait until queues drain or space is freed",
			"dir", s.folder.Dir, "free_bytes", freeBytes, "reserve_bytes", reserve)
	} else if wasLow && !low {
		s.logger.Info("the disk has room again", "dir", s.folder.Dir, "free_bytes", freeBytes)
	}
	s.mu.Lock()
	s.notifyProgressLocked()
	s.wakeMaintainerLocked()
	s.mu.Unlock()
	return freeBytes, known
}
