// Package curb keeps what operators have ordered for one link: a pause and a cap, each for a while.
// It does no I/O, and is given the time on the store's age clock.
//
// Each end owns its own orders, and may lift one of the other end's by name. So the two
// agree without a shared clock, and an order is never undone by one that did not know of it.
package curb

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"
)

// Longest is how long an order may last.
const Longest = 30 * 24 * time.Hour

// LeastBitsPerSecond is the lowest cap. Below it, a link's own upkeep would leave nothing for messages.
const LeastBitsPerSecond = 8000

// Order is one pause or cap. The zero value is none.
type Order struct {
	ID            uint64        `json:"id"`
	Until         time.Duration `json:"until_ns"`
	BitsPerSecond int64         `json:"bits_per_second,omitempty"`
}

func (o Order) at(now time.Duration) Order {
	if o.Until <= now {
		return Order{}
	}
	return o
}

// Orders is the state of a pause or a cap at one end.
type Orders struct {
	Mine   Order `json:"mine,omitzero"`
	Theirs Order `json:"theirs,omitzero"`
	Lifted Order `json:"lifted,omitzero"` // of theirs, and remembered until it would have ended
}

// Replace puts an order, which may be none, in place of all that this end knows of.
func (o *Orders) Replace(order Order) {
	*o = Orders{Mine: order, Lifted: cmp.Or(o.Theirs, o.Lifted)}
}

// InForce gives the order that holds. Of two that crossed, it is the lower cap, or the longer.
func (o Orders) InForce(now time.Duration) (order Order, mine bool) {
	a, b := o.Mine.at(now), o.Theirs.at(now)
	if b.ID == 0 || a.ID != 0 && cmp.Or(cmp.Compare(a.BitsPerSecond, b.BitsPerSecond), cmp.Compare(b.Until, a.Until)) <= 0 {
		return a, a.ID != 0
	}
	return b, false
}

// Link is the state of one link at one end. It is stored as JSON.
type Link struct {
	Pause Orders `json:"pause,omitzero"`
	Cap   Orders `json:"cap,omitzero"`
}

// Expire forgets what has ended, and returns when the next thing will, or zero.
func (l *Link) Expire(now time.Duration) (next time.Duration) {
	for _, order := range []*Order{&l.Pause.Mine, &l.Pause.Theirs, &l.Pause.Lifted, &l.Cap.Mine, &l.Cap.Theirs, &l.Cap.Lifted} {
		if *order = order.at(now); order.Until != 0 {
			next = min(cmp.Or(next, order.Until), order.Until)
		}
	}
	return next
}

// word is what one end tells the other of a pause or a cap.
type word struct {
	ID            uint64 `json:"id,omitempty"`
	LeftMillis    int64  `json:"left_ms,omitempty"`
	BitsPerSecond int64  `json:"bits_per_second,omitempty"`
	Lifted        uint64 `json:"lifted,omitempty"`
}

type words struct {
	Pause word `json:"pause,omitzero"`
	Cap   word `json:"cap,omitzero"`
}

func (o Orders) word(now time.Duration) word {
	mine := o.Mine.at(now)
	return word{mine.ID, max(mine.Until-now, 0).Milliseconds(), mine.BitsPerSecond, o.Lifted.ID}
}

// Tell gives what the other end must know.
func (l *Link) Tell(now time.Duration) []byte {
	told, _ := json.Marshal(words{l.Pause.word(now), l.Cap.word(now)}) // plain values cannot fail
	return told
}

// Hear takes in what the other end has told.
func (l *Link) Hear(told []byte, now time.Duration) error {
	var w words
	if err := json.Unmarshal(told, &w); err != nil {
		return err
	}
	if w.Cap.ID != 0 && w.Cap.BitsPerSecond < LeastBitsPerSecond {
		return errors.New("the cap is below the lowest allowed")
	}
	w.Pause.BitsPerSecond = 0
	l.Pause.hear(w.Pause, now)
	l.Cap.hear(w.Cap, now)
	return nil
}

func (o *Orders) hear(w word, now time.Duration) {
	if w.Lifted == o.Mine.ID {
		o.Mine = Order{}
	}
	o.Theirs = Order{}
	if w.ID != 0 && w.ID != o.Lifted.ID && w.LeftMillis > 0 {
		o.Theirs = Order{w.ID, now + time.Duration(min(w.LeftMillis, Longest.Milliseconds()))*time.Millisecond, w.BitsPerSecond}
	}
}
