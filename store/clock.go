package store

import (
	"time"

	"github.com/ferrymq/ferry/store/internal/record"
)

// maxDowntime is the longest gap between two wall-clock readings that is believed.
const maxDowntime = 365 * 24 * time.Hour

// ageClock counts monotonic time over all of a store's lives.
type ageClock struct {
	started time.Time
	base    time.Duration // the age at started
	moment  time.Time     // the current update's time, once it has asked
	held    bool
	logged  record.Clock
}

// resumeClock continues from the last reading in the log.
func resumeClock(last record.Clock, now time.Time) ageClock {
	c := ageClock{started: now, base: time.Duration(last.AgeMillis) * time.Millisecond, logged: last}
	then := time.UnixMilli(last.WallMillis)
	gap := now.Sub(then)
	if then.UTC().Year() >= 2000 && gap >= 0 && gap <= maxDowntime {
		c.base += gap
	}
	return c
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
	reading := record.Clock{AgeMillis: age, WallMillis: c.moment.UnixMilli()}
	changed := reading != c.logged
	c.logged = reading
	return reading, changed
}
