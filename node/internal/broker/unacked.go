package broker

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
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

func (l *unackedList) find(tag uint64) (at int, found bool) {
	at, found = slices.BinarySearchFunc(l.entries[l.head:], tag, func(entry unacked, tag uint64) int { return cmp.Compare(entry.tag, tag) })
	return l.head + at, found && !l.entries[l.head+at].settled
}

// covered gives the range of tags that a settlement is for, and reports whether its own is known. "All" reaches up to last.
func (l *unackedList) covered(tag uint64, multiple bool, last uint64) (from, through uint64, known bool) {
	if tag == 0 && multiple {
		return 0, last, true
	}
	if _, known = l.find(tag); !multiple {
		from = tag
	}
	return from, tag, known
}

// take removes the deliveries in a range of tags, and reports whether its budget was enough. A nil budget has no end.
func (l *unackedList) take(from, through uint64, budget *quota.Step, each func(unacked)) (done bool) {
	i, _ := l.find(from)
	for done = true; i < len(l.entries) && l.entries[i].tag <= through; i++ {
		if held := l.entries[i]; !held.settled {
			if done = budget.Take(quota.OneMessage); !done {
				break
			}
			l.entries[i] = unacked{tag: held.tag, settled: true}
			l.live--
			each(held)
		}
	}
	for l.head < len(l.entries) && l.entries[l.head].settled {
		l.head++
	}
	return done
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
