package subscription

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// A removed subscription's record goes after a while, but a site that was away or restored can still bring the
// subscription back later. So each durable one has a number in a series, and a site keeps the numbers of the
// removed ones as ranges. Those stay small however many come and go, and never cover one that was not removed.
const (
	// removalsPrefix stores, by series, the time of its last change and then its ranges.
	removalsPrefix   = "bridge/removals/"
	maxRemovalsBytes = 8 << 20
	maxSeriesName    = 32
)

// serial places a subscription in the series of those that one process has made on one exchange.
type serial struct {
	series string
	number uint64
}

type series struct {
	last        serial
	clockOffset time.Duration // of the wall clock from the store's, when it began
}

// removals numbers this site's subscriptions, and remembers any site's that were removed.
type removals struct {
	open  map[graph.Resource]*series // by exchange
	bytes int                        // at least what is stored; 0 until that is counted
}

// next starts a new series if the wall clock has jumped, since a node whose memory was turned back would reuse numbers.
func (rs *removals) next(exchange graph.Resource, clockOffset time.Duration) serial {
	s := rs.open[exchange]
	if s == nil || (s.clockOffset-clockOffset).Abs() > time.Minute {
		if rs.open == nil {
			rs.open = map[graph.Resource]*series{}
		}
		s = &series{last: serial{series: signal.NewID() + signal.NewID()}, clockOffset: clockOffset}
		rs.open[exchange] = s
	}
	s.last.number++
	return s.last
}

// numberRange includes both of its ends.
type numberRange struct{ first, last uint64 }

func readRanges(tx *store.Tx, key string) (changedAt uint64, ranges []numberRange) {
	stored, _ := tx.Get(key)
	r := varint.NewReader(stored) // this site wrote it
	for changedAt = r.Uint(); r.More(); {
		ranges = append(ranges, numberRange{r.Uint(), r.Uint()})
	}
	return changedAt, ranges
}

func (*removals) has(tx *store.Tx, s serial) bool {
	_, ranges := readRanges(tx, removalsPrefix+s.series)
	return slices.ContainsFunc(ranges, func(r numberRange) bool { return r.first <= s.number && s.number <= r.last })
}

func (rs *removals) add(tx *store.Tx, serials []serial) {
	bySeries := map[string][]numberRange{}
	for _, s := range serials {
		bySeries[removalsPrefix+s.series] = append(bySeries[removalsPrefix+s.series], numberRange{s.number, s.number})
	}
	if len(serials) > 0 && rs.bytes == 0 {
		rs.trim(tx)
	}
	for key, added := range bySeries {
		_, ranges := readRanges(tx, key)
		value := varint.Append(nil, uint64(tx.Now()))
		for _, r := range joinRanges(append(ranges, added...)) {
			value = varint.Append(value, r.first, r.last)
		}
		if old, stored := tx.Get(key); stored {
			rs.bytes -= len(key) + len(old)
		}
		rs.bytes += len(key) + len(value)
		tx.Put(key, value)
	}
	if rs.bytes > maxRemovalsBytes {
		rs.trim(tx)
	}
}

func joinRanges(ranges []numberRange) (joined []numberRange) {
	slices.SortFunc(ranges, func(a, b numberRange) int { return cmp.Compare(a.first, b.first) })
	for _, r := range ranges {
		if n := len(joined); n > 0 && r.first <= joined[n-1].last+1 {
			joined[n-1].last = max(joined[n-1].last, r.last)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// trim counts what is stored, and drops the series that changed longest ago until an eighth of the space is free.
func (rs *removals) trim(tx *store.Tx) {
	keys, changedAt := tx.Keys(removalsPrefix), map[string]uint64{}
	for _, key := range keys {
		changedAt[key] = signal.Number(tx, key)
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(changedAt[b], changedAt[a]) })
	rs.bytes = 0
	for _, key := range keys {
		value, _ := tx.Get(key)
		if size := len(key) + len(value); rs.bytes+size <= maxRemovalsBytes-maxRemovalsBytes/8 {
			rs.bytes += size
		} else {
			tx.Delete(key)
		}
	}
}
