package lanes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
	"github.com/ferrymq/ferry/topology"
)

// A record's key is a prefix and its names in wire form. Its value is a format
// number and then varints, of which the later ones may be absent. A flow's list has the same name as its record.
const (
	flowPrefix     = "lanes/flow/"
	relayedPrefix  = "lanes/relayed/"
	segmentsPrefix = "lanes/segments/"
	outboxPrefix   = "lanes/outbox/"
	epochPrefix    = "lanes/epoch/"
	partsPrefix    = "lanes/parts/"
	recordFormat   = 1
	flowFields     = 12
)

func storeKey(prefix string, epoch uint64, origin, lane, to string) string {
	var buffer [128]byte
	return string(varint.Append(varint.AppendStrings(append(buffer[:0], prefix...), origin, lane, to), epoch))
}

func (k flowKey) storeKey() string { return storeKey(flowPrefix, k.Epoch, k.Origin, k.Lane, k.to) }
func (f *flow) segmentsKey() string {
	return storeKey(segmentsPrefix, f.storedAs, f.Origin, f.Lane, f.to)
}
func (p *epoch) storeKey() string { return storeKey(epochPrefix, p.Epoch, p.Origin, p.Lane, "") }
func (p *epoch) partsKey() string { return storeKey(partsPrefix, p.Epoch, p.Origin, p.Lane, "") }

func (f *flow) storeKey() string {
	if f.isOwn() || f.unsigned {
		return storeKey(flowPrefix, f.storedAs, f.Origin, f.Lane, f.to)
	}
	return storeKey(relayedPrefix, f.storedAs, f.Origin, f.Lane, f.to)
}

func put(tx *store.Tx, key string, numbers ...uint64) {
	tx.Put(key, varint.Append(append(make([]byte, 0, 64), recordFormat), numbers...))
}

// save need not follow every append: the list's last key also says how far the flow goes.
func (f *flow) save(tx *store.Tx) {
	record := varint.Append(make([]byte, 0, 160), recordFormat, wire.Bit(f.isOwn()), f.serial, uint64(f.priority), f.previous.Epoch, f.previous.Position,
		f.floor.Position, f.floor.Missed, f.written, uint64(f.leading), f.released, wire.Bit(f.follows), f.floor.Damaged,
		f.floor.Tag, wire.Bit(f.sealed), f.Epoch^f.storedAs, f.base.Position, f.base.Missed, f.base.Damaged)
	tx.Put(f.storeKey(), append(record, f.floorSignature...))
}

func (o *outbox) save(tx *store.Tx) {
	put(tx, storeKey(outboxPrefix, 0, o.origin, o.laneKey.lane, o.to),
		o.last.Epoch, o.last.Position, o.closed.accepted, o.closed.dropped, o.closed.released, o.closed.rejected, o.closed.damaged)
}

func (p *epoch) save(tx *store.Tx) {
	put(tx, p.storeKey(), p.serial, p.previous.Epoch, wire.Bit(p.started), p.position, p.missed,
		p.counts.received, p.counts.dropped, p.counts.lost, uint64(p.lostAt), uint64(p.forkedAt), p.damaged, p.counts.damaged, uint64(p.damagedAt),
		p.tag, p.previous.Position)
}

// loadFlow reads the record of a flow whose key holds the epoch that it is stored as.
func (e *Engine) loadFlow(tx *store.Tx, key flowKey, r *varint.Reader, signed bool) {
	box := &outbox{outboxKey: outboxKey{laneKey{key.Origin, key.Lane}, key.to}}
	if own := r.Uint() == 1; own {
		box = e.Origin.outbox(e.Origin.lane(key.Lane), key.to)
	}
	f := newFlow(box, key.Epoch, key.Epoch)
	f.unsigned = !f.isOwn() && !signed
	f.list = tx.List(f.storeKey())
	serial := r.Uint()
	f.priority, f.previous = topology.Priority(r.Uint()), wire.Ending{Epoch: r.Uint(), Position: r.Uint()}
	f.floor = wire.Progress{Position: r.Uint(), Missed: r.Uint()}
	f.written, f.leading, f.released = max(r.Uint(), f.list.Last()), int64(r.Uint()), r.Uint()
	f.top, f.follows, f.floor.Damaged = f.written, r.Uint() == 1, r.Uint()
	f.offered, f.floor.Tag, f.sealed = f.written, r.Optional(), r.Optional() == 1
	f.Epoch ^= r.Optional()
	f.base = wire.Progress{Position: r.Optional(), Missed: r.Optional(), Damaged: r.Optional()}
	if r.More() {
		f.floorSignature = r.Rest()
	}
	switch {
	case r.Err() != nil:
		return
	case f.isOwn():
	case f.unsigned || f.list.Len() > 0 && tx.List(f.segmentsKey()).Len() == 0:
		e.Unverified.add(tx, f)
		return
	default:
		f.box = e.relay.outbox(box.outboxKey)
	}
	e.addFlow(tx, f).serial = serial
	slices.SortFunc(f.box.flows, func(a, b *flow) int { return cmp.Compare(a.serial, b.serial) })
}

func (e *Engine) load(tx *store.Tx) error {
	loaders := map[string]func(flowKey, *varint.Reader){
		flowPrefix:    func(key flowKey, r *varint.Reader) { e.loadFlow(tx, key, r, false) },
		relayedPrefix: func(key flowKey, r *varint.Reader) { e.loadFlow(tx, key, r, true) },
		outboxPrefix: func(key flowKey, r *varint.Reader) {
			box := e.Origin.outbox(e.Origin.lane(key.Lane), key.to)
			box.last = wire.Ending{Epoch: r.Uint(), Position: r.Uint()}
			box.closed = totals{r.Uint(), r.Uint(), r.Uint(), r.Uint(), r.Uint()}
		},
		epochPrefix: func(key flowKey, r *varint.Reader) {
			p := &epoch{
				Stream: key.Stream, serial: r.Uint(), previous: wire.Ending{Epoch: r.Uint()}, started: r.Uint() == 1, position: r.Uint(), missed: r.Uint(),
				counts: arrivals{received: r.Uint(), dropped: r.Uint(), lost: r.Uint()}, lostAt: time.Duration(r.Uint()), forkedAt: time.Duration(r.Uint()),
			}
			p.damaged, p.counts.damaged, p.damagedAt = r.Uint(), r.Uint(), time.Duration(r.Uint())
			p.tag, p.previous.Position = r.Optional(), r.Optional()
			in := e.Inboxes.inbox(laneKey{key.Origin, key.Lane})
			in.epochs = append(in.epochs, p)
		},
	}
	if tx.Incomplete() {
		e.adoptOrphans(tx)
	}
	for _, prefix := range slices.Sorted(maps.Keys(loaders)) {
		for _, name := range tx.Keys(prefix) {
			names := varint.NewReader([]byte(name[len(prefix):]))
			var key flowKey
			key.Origin, key.Lane, key.to, key.Epoch = wire.ReadName(names), wire.ReadName(names), wire.ReadName(names), names.Uint()
			value, _ := tx.Get(name)
			r := varint.NewReader(value)
			if format := r.Uint(); format != recordFormat {
				return fmt.Errorf("the record %q is in format %d, and this release reads format %d", name, format, recordFormat)
			}
			loaders[prefix](key, r)
			if err := cmp.Or(names.Err(), r.Err()); err != nil {
				return fmt.Errorf("read the record %q: %w", name, err)
			}
		}
	}
	for _, in := range e.Inboxes.byLane {
		slices.SortFunc(in.epochs, func(a, b *epoch) int { return cmp.Compare(a.serial, b.serial) })
	}
	e.mend(tx)
	return nil
}
