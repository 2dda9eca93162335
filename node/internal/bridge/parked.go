package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A parked entry's body is a label of three names (reason, origin and lane) and
// then the message. Its Mark has the length of the label in its lower half, and the vhost's tenantTag in the upper.
const (
	parkedList  = "bridge/parked"
	parkedIDKey = "bridge/parked-id"
	parkedQuota = 1 << 30 // bytes of one vhost, past which its lanes are pushed back instead
)

// Parked describes a message that could not be placed.
type Parked struct {
	ID                          uint64
	Reason, Origin, Lane        string
	Vhost, Queue, Exchange, Key string
	Bytes                       int
	Age                         time.Duration

	payload []byte
	born    time.Duration
}

// Filter chooses parked messages. Its zero value chooses all.
type Filter struct {
	IDs         []uint64
	Queue, Lane string
}

func (b *Bridge) parkIfRoom(tx *store.Tx, parcel federation.Parcel, reason string, message broker.Message) bool {
	if !b.mayPark(tx, vhostOf(&message)) {
		return false
	}
	b.park(tx, parcel, reason, message)
	return true
}

func (b *Bridge) park(tx *store.Tx, parcel federation.Parcel, reason string, message broker.Message) {
	b.parkBytes(tx, parcel, vhostOf(&message), reason, message.AppendHeader(nil), message.Body)
}

// parkUnreadable keeps a message as it came, since a later release may be able to read it.
func (b *Bridge) parkUnreadable(tx *store.Tx, parcel federation.Parcel, cause error) bool {
	if !b.mayPark(tx, broker.DefaultVhost) {
		return false
	}
	b.parkBytes(tx, parcel, broker.DefaultVhost, cause.Error(), nil, parcel.Payload)
	return true
}

func (b *Bridge) parkBytes(tx *store.Tx, parcel federation.Parcel, vhost, reason string, header, rest []byte) {
	if b.parked.Len() == 0 {
		b.logger.Warn(`parking messages that cannot be placed; see "ferry parked"`, "origin", parcel.Origin, "lane", parcel.Lane, "reason", reason)
	}
	// Ids are never reused, so a command that names one cannot hit a newer message.
	id := increment(tx, parkedIDKey)
	label := broker.AppendNames(nil, reason, parcel.Origin, parcel.Lane)
	entry := store.Entry{Key: id, Mark: uint64(tenantTag(vhost))<<32 | uint64(len(label)), Born: parcel.Born, Body: tx.Write(label, header, rest)}
	tx.Append(b.parked, entry)
	b.countParked(entry, 1)
}

// visit calls fn for each parked message that the filter chooses, a step at a time so that the node goes on serving.
func (b *Bridge) visit(ctx context.Context, filter Filter, writes bool, fn func(tx *store.Tx, p *Parked)) (err error) {
	ids := slices.Sorted(slices.Values(filter.IDs))
	var after, last uint64
	b.store.Update(func(*store.Tx) { last = b.parked.Last() })
	for after < last && err == nil {
		if writes {
			if err := b.store.WaitRoom(ctx); err != nil {
				return err
			}
		}
		b.store.Update(func(tx *store.Tx) {
			defer b.broker.Finish(tx)
			for count, size := 0, 0; count < stepMessages && size < stepBytes; count++ {
				entry, ok := tx.Next(b.parked, after)
				if !ok || entry.Key > last {
					after = last
					return
				}
				after = entry.Key
				if _, named := slices.BinarySearch(ids, entry.Key); len(ids) > 0 && !named {
					continue
				}
				var p Parked
				if p, err = readParked(tx, entry); errors.Is(err, store.ErrDamaged) {
					b.unpark(tx, entry.Key)
					broker.CountDamaged(tx, broker.InParking, 1)
					err = nil
					continue
				} else if err != nil {
					return
				}
				size += len(p.payload)
				if (filter.Queue == "" || filter.Queue == p.Queue) && (filter.Lane == "" || filter.Lane == p.Lane) {
					fn(tx, &p)
				}
			}
		})
		if err == nil {
			err = ctx.Err()
		}
	}
	return err
}

func readParked(tx *store.Tx, entry store.Entry) (Parked, error) {
	stored, err := tx.Read(entry.Body)
	if err != nil {
		return Parked{}, err
	}
	label := broker.Names(stored[:uint32(entry.Mark)])
	p := Parked{
		ID: entry.Key, Reason: label[0], Origin: label[1], Lane: label[2],
		Age: tx.Now() - entry.Born, payload: stored[uint32(entry.Mark):], born: entry.Born,
	}
	var a arrival
	if p.Bytes = len(p.payload); a.decode(p.Origin, p.payload) == nil {
		p.Vhost, p.Queue, p.Exchange, p.Key, p.Bytes = a.journey.vhost, a.journey.queue, a.message.Exchange, a.message.Key, len(a.message.Body)
	}
	return p, nil
}

// ListParked gives up to limit of the chosen messages, oldest first, and how many there are.
func (b *Bridge) ListParked(ctx context.Context, filter Filter, limit int) (some []Parked, total int, err error) {
	err = b.visit(ctx, filter, false, func(_ *store.Tx, p *Parked) {
		if total++; len(some) < limit {
			p.payload = nil
			some = append(some, *p)
		}
	})
	return some, total, err
}

// Unpark replays or discards the chosen messages, and returns once that is on
// disk. A message that still cannot be placed stays, and is counted as remaining.
func (b *Bridge) Unpark(ctx context.Context, filter Filter, replay bool) (done, remaining int, err error) {
	err = b.visit(ctx, filter, replay, func(tx *store.Tx, p *Parked) {
		if replay && !b.replay(tx, p) {
			remaining++
			return
		}
		if !replay {
			increment(tx, discardedKey)
		}
		b.unpark(tx, p.ID)
		done++
	})
	if err != nil {
		return done, remaining, err
	}
	synced := make(chan struct{})
	b.store.Update(func(tx *store.Tx) {
		b.lanes.Retry(tx)
		b.rouse()
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	select {
	case <-synced:
	case <-ctx.Done():
		err = ctx.Err()
	case <-b.stopped:
		err = errors.New("the node has stopped")
	case <-b.store.Failed():
		err = b.store.Health().Err
	}
	return done, remaining, err
}

func (b *Bridge) replay(tx *store.Tx, p *Parked) bool {
	a := &b.arrival
	if a.decode(p.Origin, p.payload) != nil {
		return false
	}
	// What this site's own shovel set aside goes back to that shovel, and not to a local queue of its target's name.
	if p.Origin == b.site && slices.Contains(a.journey.shovels, stop{b.site, p.Lane}) {
		at := slices.IndexFunc(b.part.Shovels, func(s topology.Shovel) bool { return s.Lane == p.Lane })
		if at >= 0 && !slices.Equal(b.part.Shovels[at].ToSites, []string{b.site}) {
			return b.shovelAgain(tx, p.Lane, a.message, p.born)
		}
	}
	outcome, obstacle := b.place(tx, federation.Parcel{Origin: p.Origin, Lane: p.Lane, Born: p.born})
	return obstacle == "" && outcome == broker.Placed
}
