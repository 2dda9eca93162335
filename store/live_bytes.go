package store

import (
	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/journal"
)

// The catalog counts a shared body once for each entry, so a few messages fanned
// out to many lists can make a segment look full. A live-bytes scan counts each body once.

// A busy store does not scan its newest segments, which usually drain by
// themselves, or those that are known to be half garbage.
const busySegments = 3

// scanResult is what a live-bytes scan found, and the state of the segment at that time.
type scanResult struct {
	liveBytes    int64
	neededBytes  int64
	segmentBytes int64
}

// liveBytesLocked returns an upper estimate of what must be copied to free a segment.
func (c *compactor) liveBytesLocked(segment journal.Segment) int64 {
	s := c.store
	m := c.measured[segment.Number]
	// A dead body never comes back, so only growth can add to what was measured.
	return min(s.catalog.NeededIn(segment.Number), m.liveBytes+segment.Bytes-m.segmentBytes, segment.Bytes)
}

// measure scans one segment that has changed much since its last scan, and reports whether there was one.
func (c *compactor) measure(eager bool) (found bool) {
	s := c.store
	var segment journal.Segment
	s.Update(func(*Tx) {
		segments, share := s.log.Segments(), int64(negligibleShare)
		if !eager {
			segments, share = segments[:max(len(segments)-busySegments, 0)], 2
		}
		for _, segment = range segments {
			m, needed := c.measured[segment.Number], s.catalog.NeededIn(segment.Number)
			changed := segment.Bytes-m.segmentBytes > s.limits.slackBytes/2 || needed < m.neededBytes*3/4
			if found = changed && needed > segment.Bytes/share; found {
				return
			}
		}
	})
	if !found {
		return false
	}
	m := scanResult{segmentBytes: segment.Bytes}
	var scan *catalog.LiveBytesScan
	for done := false; !done && !s.closeBegun.Load(); {
		s.Update(func(*Tx) {
			if scan == nil {
				scan, m.neededBytes = s.catalog.NewLiveBytesScan(segment.Number), s.catalog.NeededIn(segment.Number)
			}
			done = s.catalog.Count(scan)
			m.liveBytes = max(m.neededBytes-scan.RepeatedBytes, 0)
		})
	}
	c.measured[segment.Number] = m
	return true
}
