package store

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestJumpsOfTheWallClockAreNoDowntime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const today, day = 26 * 365 * 24 * time.Hour, 24 * time.Hour
		dir, offset := t.TempDir(), make(chan time.Duration, 1)
		offset <- time.Until(time.Unix(0, 0))
		set := func(to time.Duration) {
			<-offset
			offset <- to
		}
		clock := func() time.Time {
			by := <-offset
			offset <- by
			return time.Now().Add(by)
		}
		// live runs the store for a minute, after which its clock is set, and returns the age at which it opened.
		live := func(then time.Duration) (age time.Duration) {
			s, err := Open(dir, Options{Clock: clock})
			if err != nil {
				t.Fatal(err)
			}
			s.Update(func(tx *Tx) { age = tx.Now(); tx.Put("a", nil) })
			time.Sleep(time.Minute)
			set(then)
			s.Update(func(tx *Tx) { tx.Put("b", nil) })
			if err := s.Close(); err != nil {
				t.Fatal(err)
			}
			return age
		}
		live(time.Until(time.Unix(0, 0)))
		set(today)
		live(today - day)
		live(today - day)
		set(today)
		if age := live(today); age < 3*time.Minute || age > 4*time.Minute {
			t.Errorf("after three minutes, the age is %v", age)
		}
		time.Sleep(day)
		if age := live(today); age < day {
			t.Errorf("after a real day's downtime, the age is %v", age)
		}
	})
}
