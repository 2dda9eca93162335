package lanes

import (
	"sort"
	"time"

	"github.com/ferrymq/ferry/federation/internal/wire"
	"github.com/ferrymq/ferry/store"
)

const (
	// A span with fewer messages than fewMessages gives no steady rate, so up to trickleMessages are looked at instead.
	fewMessages     = 3
	trickleMessages = 16
)

// FillRate is the messages a second that have joined an outlet in the last span, going by the ages of those that it holds.
// A slower trickle keeps its rate until two of its messages are overdue. Otherwise an outlet that gets nothing has none.
func (e *Engine) FillRate(tx *store.Tx, o Outlet, span time.Duration) (perSecond float64) {
	box := e.outlet(o)
	if box == nil || len(box.flows) == 0 {
		return 0
	}
	f := box.flows[len(box.flows)-1]
	newest := f.written / wire.Stride
	unsettled := int(newest - min(f.floor.Position/wire.Stride, newest))
	// oldestOf finds the oldest that is held of the last n messages, and counts those from it on.
	oldestOf := func(n int) (count int, age time.Duration) {
		entry, ok := tx.Next(f.list, (newest-uint64(min(n, unsettled)))*wire.Stride)
		if !ok {
			return 0, 0
		}
		return int(newest + 1 - messageEnd(entry.Key)/wire.Stride), tx.Now() - entry.Born
	}
	reachesPast := func(n int) bool {
		_, age := oldestOf(n)
		return age >= span
	}
	// The search widens from the newest end, so that it does not read a long backlog's cold pages.
	reach := 1
	for reach < unsettled && !reachesPast(reach) {
		reach *= 4
	}
	recent, age := oldestOf(sort.Search(reach, func(n int) bool { return reachesPast(n + 1) }))
	if !reachesPast(reach) {
		return float64(recent) / max(age, time.Second).Seconds() // all that it holds is recent
	}
	if count, first := oldestOf(trickleMessages); recent < fewMessages && count >= fewMessages {
		_, last := oldestOf(1)
		if gap := (first - last) / time.Duration(count-1); last < 2*gap {
			return 1 / gap.Seconds()
		}
	}
	return float64(recent) / span.Seconds()
}
