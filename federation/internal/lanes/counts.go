package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// skipsPrefix is the key under which an outbox notes which rules have ever skipped a message of it.
const skipsPrefix = "lanes/skips/"

// The rules that skip, as bits.
const (
	skipForAge = 1 << iota
	skipForRoom
	skipForNewer
)

// noteSkip writes only the first time that a rule applies.
func (o *outbox) noteSkip(tx *store.Tx, rule uint64) {
	if o.skipRules&rule == 0 {
		o.skipRules = o.storedSkipRules(tx) | rule
		put(tx, o.skipsKey(), o.skipRules)
	}
}

func (o *outbox) skipsKey() string { return storeKey(skipsPrefix, 0, o.origin, o.laneKey.lane, o.to) }

func (o *outbox) storedSkipRules(tx *store.Tx) uint64 {
	value, _ := tx.Get(o.skipsKey())
	r := varint.NewReader(value)
	r.Uint() // the format
	return r.Uint()
}

// EpochCount is how many messages one epoch has put on a lane for one destination.
type EpochCount struct {
	Epoch    uint64 `json:"epoch"`
	Messages int64  `json:"messages"`
}

// Epoch names this start of the site.
func (e *Engine) Epoch() uint64 { return e.config.Epoch }

// History gives the latest epochs of a lane that starts here, and the settings that have skipped its messages.
func (o *Origin) History(tx *store.Tx, lane, to string) (latest []EpochCount, skippedBy []string) {
	box := o.engine.findOutbox(OutboxID{Lane: lane, To: to})
	if box == nil {
		return nil, nil
	}
	if box.last.Epoch != 0 {
		latest = append(latest, EpochCount{box.last.Epoch, int64(box.last.Position / wire.Stride)})
	}
	for _, f := range box.flows {
		if f.base.Position > 0 {
			latest = append(latest, EpochCount{f.previous.Epoch, int64(f.previous.Position / wire.Stride)})
		}
		latest = append(latest, EpochCount{f.Epoch, int64((f.written - f.base.Position) / wire.Stride)})
	}
	rules := box.storedSkipRules(tx)
	for i, name := range []string{"max_age", "drop-oldest", "keep latest"} {
		if rules&(1<<i) != 0 {
			skippedBy = append(skippedBy, name)
		}
	}
	return latest, skippedBy
}

// Tally is a destination's own count of one lane of one origin.
type Tally struct {
	Received int64 `json:"received,omitempty"`
	Dropped  int64 `json:"dropped,omitempty"`
	Lost     int64 `json:"lost,omitempty"`
	Damaged  int64 `json:"damaged,omitempty"`
	// Beyond is how many of those lie past the end of an epoch as the origin now remembers it.
	Beyond int64 `json:"beyond,omitempty"`
	// Other counts what was received from epochs that the origin does not remember at all.
	Other int64 `json:"other,omitempty"`
}

// Tally counts the epochs that an origin has named, its current one, and those that led up to them.
func (d *Inboxes) Tally(origin, lane string, current uint64, latest []EpochCount) (t Tally) {
	in := d.byLane[laneKey{origin, lane}]
	if in == nil {
		return t
	}
	ends, remembered := map[uint64]int64{}, map[uint64]bool{current: true}
	for _, count := range latest {
		ends[count.Epoch], remembered[count.Epoch] = count.Messages, true
	}
	byID := map[uint64]*epoch{}
	for _, p := range in.epochs {
		byID[p.Epoch] = p
	}
	// An epoch that was never begun here does not say what it followed, so all before it are taken to lead up to it.
	brokenAt := uint64(0)
	for _, p := range slices.Backward(in.epochs) {
		if !remembered[p.Epoch] {
			continue
		}
		for ; byID[p.previous.Epoch] != nil && !remembered[p.previous.Epoch]; p = byID[p.previous.Epoch] {
			if remembered[p.previous.Epoch] = true; p.previous.Position > 0 {
				ends[p.previous.Epoch] = int64(p.previous.Position / wire.Stride)
			}
		}
		if !p.started && p.position > 0 {
			brokenAt = max(brokenAt, p.serial)
		}
	}
	for _, p := range in.epochs {
		switch {
		case remembered[p.Epoch] || p.serial < brokenAt:
			t.add(p, ends, current)
		case p.previous.Epoch != current: // or else the origin has restarted since it was asked
			t.Other += int64(p.counts.received)
		}
	}
	return t
}

func (t *Tally) add(p *epoch, ends map[uint64]int64, current uint64) {
	t.Received += int64(p.counts.received)
	t.Dropped += int64(p.counts.dropped)
	t.Lost += int64(p.counts.lost)
	t.Damaged += int64(p.counts.damaged)
	if end, named := ends[p.Epoch]; named && p.Epoch != current {
		t.Beyond += max(int64(p.position/wire.Stride)-end, 0)
	}
}
