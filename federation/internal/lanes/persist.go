package lanes

import (
	"cmp"
	"fmt"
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
	flowPrefix   = "lanes/flow/"
	outboxPrefix = "lanes/outbox/"
	epochPrefix  = "lanes/epoch/"
	partsPrefix  = "lanes/parts/"
	recordFormat = 1
	flowFields   = 12
)

func storeKey(prefix string, epoch uint64, origin, lane, to string) string {
	var buffer [128]byte
	return string(varint.Append(varint.AppendStrings(append(buffer[:0], prefix...), origin, lane, to), epoch))
}

func (k flowKey) storeKey() string { return storeKey(flowPrefix, k.Epoch, k.Origin, k.Lane, k.to) }
func (f *flow) storeKey() string   { return storeKey(flowPrefix, f.storedAs, f.Origin, f.Lane, f.to) }
func (p *epoch) storeKey() string  { return storeKey(epochPrefix, p.Epoch, p.Origin, p.Lane, "") }
func (p *epoch) partsKey() string  { return storeKey(partsPrefix, p.Epoch, p.Origin, p.Lane, "") }

func put(tx *store.Tx, key string, numbers ...uint64) {
	tx.Put(key, varint.Append(append(make([]byte, 0, 64), recordFormat), numbers...))
}

// save need not follow every append: the list's last key also says how far the flow goes.
func (f *flow) save(tx *store.Tx) {
	put(tx, f.storeKey(), wire.Bit(f.isOwn()), f.serial, uint64(f.priority), f.previous.Epoch, f.previous.Position,
		f.floor.Position, f.floor.Missed, f.written, uint64(f.leading), f.released, wire.Bit(f.follows), f.floor.Damaged,
		f.floor.Tag, wire.Bit(f.sealed), f.Epoch^f.storedAs, f.base.Position, f.base.Missed, f.base.Damaged)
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

func (e *Engine) load(tx *store.Tx) error {
	loaders := map[string]func(flowKey, *varint.Reader){
		flowPrefix: func(key flowKey, r *varint.Reader) {
			var box *outbox
			if own := r.Uint() == 1; own {
				box = e.Origin.outbox(e.Origin.lane(key.Lane), key.to)
			} else {
				box = e.relay.outbox(outboxKey{laneKey{key.Origin, key.Lane}, key.to})
			}
			f := e.addFlow(tx, box, key.Epoch)
			f.serial, f.priority = r.Uint(), topology.Priority(r.Uint())
			f.previous = wire.Ending{Epoch: r.Uint(), Position: r.Uint()}
			f.floor = wire.Progress{Position: r.Uint(), Missed: r.Uint()}
			f.written, f.leading, f.released = max(r.Uint(), f.list.Last()), int64(r.Uint()), r.Uint()
			f.top, f.follows, f.floor.Damaged = f.written, r.Uint() == 1, r.Uint()
			f.offered, f.floor.Tag, f.sealed = f.written, r.Optional(), r.Optional() == 1
			e.rename(f, f.storedAs^r.Optional())
			f.base = wire.Progress{Position: r.Optional(), Missed: r.Optional(), Damaged: r.Optional()}
			if !f.isOwn() {
				e.relay.heldBytes += f.list.Bytes()
			}
			slices.SortFunc(box.flows, func(a, b *flow) int { return cmp.Compare(a.serial, b.serial) })
		},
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
	for prefix, load := range loaders {
		for _, name := range tx.Keys(prefix) {
			names := varint.NewReader([]byte(name[len(prefix):]))
			var key flowKey
			key.Origin, key.Lane, key.to, key.Epoch = wire.ReadName(names), wire.ReadName(names), wire.ReadName(names), names.Uint()
			value, _ := tx.Get(name)
			r := varint.NewReader(value)
			if format := r.Uint(); format != recordFormat {
				return fmt.Errorf("the record %q is in format %d, and this release reads format %d", name, format, recordFormat)
			}
			load(key, r)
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
