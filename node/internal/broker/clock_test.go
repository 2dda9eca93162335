package broker

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// wallClock gives the site a clock that starts in 1970, and returns what sets it.
func (s *site) wallClock() (set func(time.Time)) {
	var offset atomic.Int64
	set = func(to time.Time) { offset.Store(int64(time.Until(to))) }
	set(time.Unix(0, 0))
	s.options.Clock = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	s.restart()
	return set
}

var today = time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)

func TestJumpsOfTheWallClockChangeNoDelayWindowOrValue(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		withSite(t, func(s *site) {
			set := s.wallClock()
			s.declare(routing.QueueSpec{Name: "q", Durable: true})
			s.send("delayed", message.HeaderDelay, time.Hour.Milliseconds())
			s.send("once", message.HeaderDedupeID, "id")
			s.retain("brief", "1", "expiration", "3600000")
			for _, to := range []time.Time{today, today.AddDate(0, 0, -1), time.Unix(0, 0)} {
				sleep(10 * time.Minute)
				s.retain("k", "before")
				if set(to); restarts {
					s.restart()
				}
				s.retain("k", "after")
				s.retains("#", "brief=1 k=after")
				s.send("twice", message.HeaderDedupeID, "id")
			}
			sleep(29 * time.Minute)
			s.holds("q", "once")
			sleep(2 * time.Minute)
			s.holds("q", "delayed")
			s.retains("#", "k=after")
			sleep(dedupe.IDWindow)
			s.send("anew", message.HeaderDedupeID, "id")
			s.holds("q", "anew")
		})
	}
}

// Another site may keep its tombstone for longer, and would ignore a value with a lower number.
func TestAValueBeatsATombstoneThatItsSiteHasForgotten(t *testing.T) {
	if testing.Short() {
		t.Skip("it clears a hundred thousand values")
	}
	withSite(t, func(s *site) {
		s.wallClock()
		cleared := retained.Revision{Number: uint64(today.UnixMilli()), Site: "b"}
		s.restore("", cleared)
		clears := make([]Publication, retained.MaxTombstones)
		for i := range clears {
			clears[i].Message = message.Message{Exchange: "amq.direct", Key: fmt.Sprintf("%06d", i), Retain: true, Properties: []byte{0, 0}}
		}
		s.post(clears...)
		s.retains("#", "")
		s.store.Update(func(tx *store.Tx) {
			equal(t, "a tombstone is left", s.broker.Vhosts.Retention.Has(tx, DefaultVhost, "amq.topic"), false)
		})
		s.restart()
		s.retain("k", "new")
		s.retains("k", "k=new")
		for value := range s.client.Retained("amq.topic", "k") {
			equal(t, "it is the later", value.Revision.Compare(cleared), 1)
		}
	})
}

// An Idempotency-Key is a unit's key.
func TestAKeyedUnitIsStoredOnceWhereverThePowerFails(t *testing.T) {
	for syncs := range 2 {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{Name: "q", Durable: true})
			batch, unit := []Publication{letter("1"), letter("2")}, Atomic{Key: "key", Content: "both"}
			s.disk.syncCount()
			s.disk.hold()
			ctx := s.t.Context()
			var answered atomic.Int32
			for _, p := range []*peer{s.connect(), s.connect()} { // the second is a retry that meets the first
				go func() {
					if _, err := p.transact(ctx, slices.Clone(batch), unit); err == nil {
						answered.Add(1)
					}
				}()
			}
			s.disk.syncCount()
			equal(t, "answers ahead of the disk", answered.Load(), 0)
			want := Tally{Stored: 2}
			if syncs > 0 {
				s.disk.step()
				want = Tally{Resent: 2}
			}
			s.crash()
			equal(t, "the retry", must(s.transact(s.t.Context(), slices.Clone(batch), unit)), want)
			s.crash()
			equal(t, "the next", must(s.transact(s.t.Context(), slices.Clone(batch), unit)), Tally{Resent: 2})
			s.holds("q", "1 2")
		})
	}
}

func TestAStreamIsSearchedByTimeWhateverTheClockDid(t *testing.T) {
	withSite(t, func(s *site) {
		set := s.wallClock()
		s.declare(routing.QueueSpec{Type: new(routing.Stream)})
		sendHourly := func(bodies ...string) {
			for _, body := range bodies {
				s.send(body)
				sleep(time.Hour)
			}
		}
		since := func(ago time.Duration) *peer {
			return s.reader(queue.Start{Time: new(s.store.WallClock().Add(-ago))})
		}
		sendHourly("a", "b")
		s.reader(queue.Start{Ago: new(90 * time.Minute)}).hears("b")
		set(today)
		since(90 * time.Minute).hears("b")
		sendHourly("c")
		since(150 * time.Minute).hears("b c")
		since(90 * time.Minute).hears("c")

		set(time.Unix(0, 0)) // a day without power, and no clock that runs on
		s.restart()
		sendHourly("d", "e")
		s.reader(queue.Start{Time: &today}).hears("c d e")
		set(today.Add(27 * time.Hour))
		since(90 * time.Minute).hears("e")
		since(10 * time.Hour).hears("d e")
		sendHourly("f")

		set(s.store.WallClock().AddDate(0, 0, -1))
		sendHourly("g")
		s.reader(queue.Start{Ago: new(90 * time.Minute)}).hears("g")
		since(90 * time.Minute).hears("f g") // f's own time is still to come
	})
}

func TestADeathIsDatedByTheSitesClock(t *testing.T) {
	withSite(t, func(s *site) {
		s.wallClock()(today)
		s.declare(routing.QueueSpec{MessageTTL: new(time.Minute), DeadLetter: new(""), DeadLetterKey: new("dead")})
		s.declare(routing.QueueSpec{Name: "dead"})
		s.send("a")
		sleep(time.Hour)
		at, _ := header(s.holds("dead", "a")[0], "x-death").([]any)[0].(props.Table).Get("time")
		equal(t, "the time", at.(time.Time).Sub(today), time.Minute)
	})
}
