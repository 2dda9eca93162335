package broker

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
)

// unacked is a delivery that a channel has yet to settle.
type unacked struct {
	queue.Held
	tag     uint64
	due     time.Duration // when its consumer times out, on the age clock; 0: never
	settled bool
}

// unackedList lists a channel's unacknowledged deliveries by rising tag.
type unackedList struct {
	entries []unacked
	head    int // entries before it are settled
	live    int
}

func (l *unackedList) add(held unacked) {
	if len(l.entries) == cap(l.entries) && l.live <= len(l.entries)/2 {
		l.entries = slices.DeleteFunc(l.entries, func(entry unacked) bool { return entry.settled })
		l.head = 0
	}
	l.entries = append(l.entries, held)
	l.live++
}

// take removes one delivery, or all up to it, and reports whether the tag was known.
func (l *unackedList) take(tag uint64, multiple bool, each func(unacked)) bool {
	first, last := l.head, len(l.entries)-1
	if tag != 0 || !multiple {
		at, found := slices.BinarySearchFunc(l.entries[l.head:], tag, func(entry unacked, tag uint64) int {
			return cmp.Compare(entry.tag, tag)
		})
		if last = l.head + at; !found || l.entries[last].settled {
			return false
		}
		if !multiple {
			first = last
		}
	}
	for i := first; i <= last; i++ {
		if held := l.entries[i]; !held.settled {
			l.entries[i] = unacked{tag: held.tag, settled: true}
			l.live--
			each(held)
		}
	}
	for l.head < len(l.entries) && l.entries[l.head].settled {
		l.head++
	}
	return true
}

// restore puts back deliveries that were taken.
func (l *unackedList) restore(taken []unacked) {
	l.entries = append(slices.DeleteFunc(l.entries, func(entry unacked) bool { return entry.settled }), taken...)
	slices.SortFunc(l.entries, func(a, b unacked) int { return cmp.Compare(a.tag, b.tag) })
	l.head, l.live = 0, len(l.entries)
}

// firstDue finds the delivery that times out first. If none ever does, it gives the zero value.
func (l *unackedList) firstDue() (first unacked) {
	for _, each := range l.entries[l.head:] {
		if each.due != 0 && (first.due == 0 || each.due < first.due) {
			first = each
		}
	}
	return first
}
