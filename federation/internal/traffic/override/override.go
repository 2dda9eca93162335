// Package override keeps an operator's overrides of one link: a pause and a cap, each for a while.
// It does no I/O, and is given the time on the store's age clock.
//
// Each end owns its own overrides, and may lift one of the other end's by name. So the two
// agree without a shared clock, and an override is never undone by one that did not know of it.
package override

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Longest is how long an override may last.
const Longest = 30 * 24 * time.Hour

// LeastBitsPerSecond is the lowest cap. Below it, a link's own upkeep would leave nothing for messages.
const LeastBitsPerSecond = 8000

// Override is one pause or cap. The zero value is none.
type Override struct {
	ID            uint64        `json:"id"`
	Until         time.Duration `json:"until_ns"`
	BitsPerSecond int64         `json:"bits_per_second,omitempty"`
}

func (o Override) at(now time.Duration) Override {
	if o.Until <= now {
		return Override{}
	}
	return o
}

// State is the state of a pause or a cap at one end.
type State struct {
	Mine   Override `json:"mine,omitzero"`
	Theirs Override `json:"theirs,omitzero"`
	Lifted Override `json:"lifted,omitzero"` // of theirs, and remembered until it would have ended
}

// Replace puts an override, which may be none, in place of all that this end knows of.
func (o *State) Replace(override Override) {
	*o = State{Mine: override, Lifted: cmp.Or(o.Theirs, o.Lifted)}
}

// InForce gives the override that holds. Of two that crossed, it is the lower cap, or the longer.
func (o State) InForce(now time.Duration) (override Override, mine bool) {
	a, b := o.Mine.at(now), o.Theirs.at(now)
	if b.ID == 0 || a.ID != 0 && cmp.Or(cmp.Compare(a.BitsPerSecond, b.BitsPerSecond), cmp.Compare(b.Until, a.Until)) <= 0 {
		return a, a.ID != 0
	}
	return b, false
}

// Link is the state of one link at one end. It is stored as JSON.
type Link struct {
	Pause State `json:"pause,omitzero"`
	Cap   State `json:"cap,omitzero"`
}

// Expire forgets what has ended, and returns when the next thing will, or zero.
func (l *Link) Expire(now time.Duration) (next time.Duration) {
	for _, override := range []*Override{&l.Pause.Mine, &l.Pause.Theirs, &l.Pause.Lifted, &l.Cap.Mine, &l.Cap.Theirs, &l.Cap.Lifted} {
		if *override = override.at(now); override.Until != 0 {
			next = min(cmp.Or(next, override.Until), override.Until)
		}
	}
	return next
}

// notice is what one end tells the other of a pause or a cap.
type notice struct {
	ID            uint64 `json:"id,omitempty"`
	LeftMillis    int64  `json:"left_ms,omitempty"`
	BitsPerSecond int64  `json:"bits_per_second,omitempty"`
	Lifted        uint64 `json:"lifted,omitempty"`
}

type notices struct {
	Pause notice `json:"pause,omitzero"`
	Cap   notice `json:"cap,omitzero"`
}

func (o State) notice(now time.Duration) notice {
	mine := o.Mine.at(now)
	return notice{mine.ID, max(mine.Until-now, 0).Milliseconds(), mine.BitsPerSecond, o.Lifted.ID}
}

// Encode gives what the other end must know.
func (l *Link) Encode(now time.Duration) []byte {
	encoded, _ := json.Marshal(notices{l.Pause.notice(now), l.Cap.notice(now)}) // plain values cannot fail
	return encoded
}

// Merge takes in what the other end has sent.
func (l *Link) Merge(encoded []byte, now time.Duration) error {
	var w notices
	if err := json.Unmarshal(encoded, &w); err != nil {
		return err
	}
	if w.Cap.ID != 0 && w.Cap.BitsPerSecond < LeastBitsPerSecond {
		return errors.New("the cap is below the lowest allowed")
	}
	w.Pause.BitsPerSecond = 0
	l.Pause.merge(w.Pause, now)
	l.Cap.merge(w.Cap, now)
	return nil
}

func (o *State) merge(w notice, now time.Duration) {
	if w.Lifted == o.Mine.ID {
		o.Mine = Override{}
	}
	o.Theirs = Override{}
	if w.ID != 0 && w.ID != o.Lifted.ID && w.LeftMillis > 0 {
		o.Theirs = Override{w.ID, now + time.Duration(min(w.LeftMillis, Longest.Milliseconds()))*time.Millisecond, w.BitsPerSecond}
	}
}

// FormatBits writes a rate as a topology would.
func FormatBits(bitsPerSecond int64) string {
	if bitsPerSecond >= 1e6 {
		return fmt.Sprintf("%.6gMbit", float64(bitsPerSecond)/1e6)
	}
	return fmt.Sprintf("%.6gkbit", float64(bitsPerSecond)/1e3)
}
