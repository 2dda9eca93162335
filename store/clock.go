package store

import (
	"time"

	"github.com/ferrymq/ferry/store/internal/record"
)

// maxDowntime is the longest gap between two wall-clock readings that counts as real downtime.
const maxDowntime = 365 * 24 * time.Hour

// A wall clock that is set back may be set right again while the store is shut, which must not pass for downtime.
// So the log's wall clock does not go back. It runs slow by one part in this many until the two meet.
const catchUpRatio = 16

// WallClock returns the date and time of this store's machine. They may be wrong, and may jump.
func (s *Store) WallClock() time.Time {
	if s.clock.wall != nil {
		return s.clock.wall()
	}
	return time.Now()
}

// ageClock counts monotonic time across restarts.
type ageClock struct {
	started time.Time
	base    time.Duration // the age at started
	moment  time.Time     // the current update's time, once it has asked
	held    bool
	logged  record.Clock
	anchor  record.Clock     // the last reading that the wall clock itself gave
	wall    func() time.Time // nil: the system's
}

// resumeClock continues from the last reading in the log.
func resumeClock(last record.Clock, now time.Time) ageClock {
	c := ageClock{started: time.Now(), anchor: last, base: time.Duration(last.AgeMillis) * time.Millisecond, logged: last}
	c.base += Downtime(time.UnixMilli(last.WallMillis), now)
	return c
}

// Downtime returns the time between two readings of one machine's wall clock, or 0 if they are not plausible.
func Downtime(then, now time.Time) time.Duration {
	if gap := now.Sub(then); then.UTC().Year() >= 2000 && gap >= 0 && gap <= maxDowntime {
		return gap
	}
	return 0
}

func (c *ageClock) now() time.Duration {
	if !c.held {
		c.moment, c.held = time.Now(), true
	}
	return c.base + c.moment.Sub(c.started)
}

// release lets the clock move on at the end of an update.
func (c *ageClock) release() { c.held = false }

// stamp returns the reading to log, and whether it differs from the last one.
// The age is rounded up, so that a restart never takes it back.
func (c *ageClock) stamp() (record.Clock, bool) {
	age := (c.now() + time.Millisecond - 1).Milliseconds()
	wall := c.moment
	if c.wall != nil {
		wall = c.wall()
	}
	reading := record.Clock{AgeMillis: age, WallMillis: wall.UnixMilli()}
	elapsed := age - c.anchor.AgeMillis
	if lead := c.anchor.WallMillis + elapsed - elapsed/catchUpRatio - reading.WallMillis; lead > time.Second.Milliseconds() && lead <= maxDowntime.Milliseconds() {
		reading.WallMillis += lead
	} else {
		c.anchor = reading
	}
	changed := reading != c.logged
	c.logged = reading
	return reading, changed
}
