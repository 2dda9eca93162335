package lanes

import (
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

const removalsPrefix = "lanes/removals/"

// removals say why messages left an outbox undelivered, where its positions cannot.
type removals struct {
	// trimmed were skipped for max_age or drop-oldest. Unlike one that keep latest skips, nothing takes their place.
	trimmed uint64
	// lastTrimmed is the number of the last of those among all the messages that the outbox has accepted.
	lastTrimmed uint64
	// abandoned were released, and went nowhere else.
	abandoned uint64
}

func (o *outbox) removalsKey() string {
	return storeKey(removalsPrefix, 0, o.origin, o.laneKey.lane, o.to)
}

func (o *outbox) removals(tx *store.Tx) removals {
	value, _ := tx.Get(o.removalsKey())
	r := varint.NewReader(value)
	r.Optional() // the format
	return removals{r.Optional(), r.Optional(), r.Optional()}
}

// addRemovals is called once for many messages, since it writes a record.
func (o *outbox) addRemovals(tx *store.Tx, more removals) {
	if more != (removals{}) {
		sum := o.removals(tx)
		put(tx, o.removalsKey(), sum.trimmed+more.trimmed, max(sum.lastTrimmed, more.lastTrimmed), sum.abandoned+more.abandoned)
	}
}

// trim skips the message that ends at a position of a flow, because of a limit.
func (r *removals) trim(tx *store.Tx, f *flow, end, rule uint64) {
	r.trimmed, r.lastTrimmed = r.trimmed+1, f.box.closed.accepted+end/wire.Stride
	for _, earlier := range f.box.flows {
		if earlier == f {
			break
		}
		r.lastTrimmed += earlier.written / wire.Stride
	}
	f.box.noteSkip(tx, rule)
	f.skip(tx, end)
}
