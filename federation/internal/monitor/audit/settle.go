package audit

import (
	"fmt"

	"github.com/ferrymq/ferry/federation/internal/lanes"
)

// Sent is an origin's own count of one lane for one destination.
type Sent struct {
	Lane      string             `json:"lane"`
	To        string             `json:"to"`
	Accepted  int64              `json:"accepted,omitempty"`
	Delivered int64              `json:"delivered,omitempty"`
	Held      int64              `json:"held,omitempty"`
	Dropped   int64              `json:"dropped,omitempty"`
	Skipped   int64              `json:"skipped,omitempty"`
	Released  int64              `json:"released,omitempty"`
	Abandoned int64              `json:"abandoned,omitempty"`
	Damaged   int64              `json:"damaged,omitempty"`
	Rules     []string           `json:"rules,omitempty"` // those that have ever skipped one
	Latest    []lanes.EpochCount `json:"latest,omitempty"`
}

// beforeLatest counts the messages of the epochs that Latest no longer names.
func (s Sent) beforeLatest() int64 {
	if len(s.Latest) == 0 {
		return 0
	}
	byEpoch := map[uint64]int64{}
	for _, count := range s.Latest {
		byEpoch[count.Epoch] = count.Messages
	}
	before := s.Accepted
	for _, messages := range byEpoch {
		before -= messages
	}
	return max(before, 0)
}

// Evidence is what was said of one lane, in the order in which it was asked for. Nil means not asked.
type Evidence struct {
	Sent     *Sent
	Received *lanes.Tally
	Later    *Sent
}

// Outcome is an account, and a sentence for each loss and each disagreement.
type Outcome struct {
	Account
	Notes []string
}

func total(t lanes.Tally) int64 { return t.Received + t.Dropped + t.Lost + t.Damaged }

// Outruns reports whether a destination has counted more than the origin had accepted, which later traffic may explain.
func Outruns(received lanes.Tally, sent Sent) bool {
	return total(received)-received.Beyond > sent.Accepted
}

// Settle accounts for the messages that the origin had accepted when it was first asked.
func Settle(e Evidence) (o Outcome) {
	switch {
	case e.Sent == nil:
		t := *e.Received
		o.Account = Account{Confirmed: total(t), Delivered: t.Received, Dropped: t.Dropped}
		o.lose(t.Lost, t.Damaged)
		return o
	case e.Received == nil:
		s := *e.Sent
		o.Account = Account{Confirmed: s.Accepted, Delivered: s.Delivered, Held: s.Held, Dropped: s.Dropped, Skipped: s.Skipped, Released: s.Released}
		if s.To == lanes.Anywhere {
			o.Confirmed, o.Delivered = s.Accepted-s.Delivered, 0 // those are in the account of the site that was chosen
		}
		o.lose(0, s.Damaged)
	default:
		o.compare(*e.Sent, *e.Received, e.Later)
	}
	o.Abandoned = e.Sent.Abandoned
	// An origin that was restored may have forgotten the rule along with the messages that it skipped.
	if gone := o.Dropped + o.Skipped; gone > 0 && o.Forgotten == 0 && len(e.Sent.Rules) == 0 && (e.Later == nil || len(e.Later.Rules) == 0) {
		o.Unaccounted, o.Dropped, o.Skipped = o.Unaccounted+gone, 0, 0
		o.note("the origin is short of %d, and no rule has removed any", gone)
	}
	return o
}

func (o *Outcome) compare(s Sent, t lanes.Tally, later *Sent) {
	// A destination that was restored to before all the epochs that the origin names has only earlier ones, which it cannot place.
	// As far as the origin's own count goes back, those are no sign that the origin has forgotten anything.
	if total(t) == 0 {
		t.Received = min(t.Other, s.beforeLatest())
		t.Other -= t.Received
	}
	o.Confirmed, o.Released, o.Forgotten = s.Accepted, s.Released, t.Other
	forgot := min(t.Beyond, t.Received)
	t.Received -= forgot
	if s.Accepted == 0 && later != nil {
		forgot, t = forgot+max(t.Received-later.Accepted, 0), lanes.Tally{}
	}
	if o.Forgotten += forgot; o.Forgotten > 0 {
		o.note("%d came from the origin before it was wiped or restored; what only it held then is lost, and cannot be counted", o.Forgotten)
	}
	// A site that was retired and came back takes what the origin released for lost.
	t.Lost -= min(t.Lost, s.Released)

	// The origin has let go of the first `settled`. The destination's count past that is of messages in flight, and then of later ones.
	settled, counted := s.Accepted-s.Held-s.Skipped-s.Released, total(t)
	if later != nil && counted > later.Accepted {
		o.Unaccounted = later.Accepted - counted
		o.note("the destination has counted %d more than the origin ever sent", counted-later.Accepted)
	}
	ahead := min(max(counted-settled, 0), s.Held+s.Skipped)
	t = without(t, s, max(counted-settled-ahead, 0))
	o.Delivered, o.Dropped = t.Received-o.Unaccounted, t.Dropped
	o.Skipped = max(s.Skipped-ahead, 0)
	o.Held = s.Held + s.Skipped - ahead - o.Skipped

	switch short := settled - counted; {
	case short > 0 && s.Released > 0 && short <= s.Dropped:
		o.Dropped += short // skipped while the destination was retired
	case short > 0 && (t.Lost > 0 || counted == 0):
		t.Lost += short
	case short > 0:
		o.Unaccounted += short
		o.note("the destination's count lacks %d that it acknowledged; it may have been restored from an older copy", short)
	case t.Lost == 0 && s.Released == 0 && o.Forgotten == 0 && t.Dropped < s.Dropped:
		o.Delivered, o.Unaccounted = o.Delivered-(s.Dropped-t.Dropped), o.Unaccounted+s.Dropped-t.Dropped
		o.note("the origin counts %d as dropped that the destination counts as received", s.Dropped-t.Dropped)
	}
	o.lose(t.Lost, t.Damaged)
}

// without takes later traffic out of a destination's count. It cannot tell which messages those were,
// so it leaves what the origin already knew of, and takes drops first: a later audit shows them.
func without(t lanes.Tally, s Sent, later int64) lanes.Tally {
	take := func(count *int64, keep int64) {
		taken := min(later, max(*count-keep, 0))
		*count, later = *count-taken, later-taken
	}
	take(&t.Dropped, s.Dropped+s.Skipped)
	take(&t.Received, s.Delivered-min(t.Lost, s.Delivered))
	take(&t.Dropped, s.Dropped)
	take(&t.Damaged, s.Damaged)
	for _, count := range []*int64{&t.Received, &t.Dropped, &t.Damaged, &t.Lost} {
		take(count, 0)
	}
	return t
}

func (o *Outcome) lose(wiped, damaged int64) {
	o.Lost = wiped + damaged
	if wiped > 0 {
		o.note("the destination has no record of %d that reached it: its data was wiped or restored", wiped)
	}
	if damaged > 0 {
		o.note("a damaged disk at the origin took %d", damaged)
	}
}

func (o *Outcome) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}
