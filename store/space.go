package store

const (
	defaultSegmentBytes = 32 << 20
	minSegmentBytes     = 256
	maxSegmentBytes     = 512 << 20
)

// limits are the sizes that follow from the size of a segment.
type limits struct {
	segmentBytes int64
	// unsyncedBytes is how far writers may run ahead of the disk.
	unsyncedBytes int64
	// reserveBytes of free space are kept for removals, and for carrying one segment forward.
	reserveBytes int64
	// calmBytes in one tick, or fewer, make a store calm. A calm store tidies up more eagerly.
	calmBytes int64
	// slackBytes is the garbage that a calm store leaves alone.
	slackBytes int64
	// stepBytes is how much compaction copies while it holds the lock.
	stepBytes int64
}

func newLimits(segmentBytes, diskBytes int64) limits {
	if segmentBytes == 0 {
		segmentBytes = defaultSegmentBytes
		if diskBytes > 0 {
			segmentBytes = min(segmentBytes, max(diskBytes/32, 16<<10))
		}
	}
	unsyncedBytes := min(max(segmentBytes/2, 16<<10), 16<<20)
	return limits{
		segmentBytes:  segmentBytes,
		unsyncedBytes: unsyncedBytes,
		reserveBytes:  2*segmentBytes + 2*unsyncedBytes,
		calmBytes:     min(segmentBytes/4, 64<<10),
		slackBytes:    min(segmentBytes, 1<<20),
		stepBytes:     min(segmentBytes/4, 256<<10),
	}
}

// checkSpace compares the free space with the reserve. A disk that cannot say is taken to have room.
func (s *Store) checkSpace() (freeBytes int64, known bool) {
	freeBytes, totalBytes, err := s.disk.Space(s.folder.Dir)
	known = err == nil && totalBytes > 0
	low := known && freeBytes < s.limits.reserveBytes
	if s.spaceLow.Swap(low) == low {
		return freeBytes, known
	}
	if low {
		s.logger.Warn("the disk is nearly full: new messages wait until queues drain or space is freed",
			"dir", s.folder.Dir, "free_bytes", freeBytes, "reserve_bytes", s.limits.reserveBytes)
	} else {
		s.logger.Info("the disk has room again", "dir", s.folder.Dir, "free_bytes", freeBytes)
	}
	s.mu.Lock()
	s.announce()
	s.rouse()
	s.mu.Unlock()
	return freeBytes, known
}
