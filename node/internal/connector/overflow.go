package connector

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// A list under overflowPrefix is named after a lane. In its first format, each entry is a stored message.
const overflowPrefix = "outside/overflow/1/"

// roomPoll is how often an end looks again for room on the disk, or among the parked messages.
const roomPoll = 250 * time.Millisecond

// overflow keeps, on disk and in order, the messages that an outside broker had already sent when their
// lane could take no more. To hold them in memory or to give them back would count against their delivery
// limit there. An end asks for nothing while its overflow has messages, so that is at most one window.
//
// A worker moves them on, with or without a connection, and parks those that can never enter the lane.
type overflow struct {
	Config
	pumpOf func(staging string) *pump // nil if the shovel has left the topology

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	emptied map[string]chan struct{} // by lane, while it has a worker; under the store's lock
}

func newOverflow(config Config, pumpOf func(staging string) *pump) *overflow {
	o := &overflow{Config: config, pumpOf: pumpOf, emptied: map[string]chan struct{}{}}
	o.ctx, o.stop = context.WithCancel(context.Background())
	return o
}

// resume starts on what an earlier run left.
func (o *overflow) resume() {
	o.Store.Update(func(tx *store.Tx) {
		for _, name := range tx.Lists(overflowPrefix) {
			o.startWorker(strings.TrimPrefix(name, overflowPrefix))
		}
	})
}

// Waiting counts the messages that were taken from outside brokers, and are not yet on their lanes.
func Waiting(tx *store.Tx) (count int64) {
	for _, name := range tx.Lists(overflowPrefix) {
		count += int64(tx.List(name).Len())
	}
	return count
}

func (o *overflow) close() {
	o.stop()
	o.workers.Wait()
}

func (o *overflow) startWorker(lane string) {
	if o.emptied[lane] == nil {
		o.emptied[lane] = make(chan struct{})
		o.workers.Go(func() { o.work(lane) })
	}
}

// pending returns a channel that is closed once a lane's overflow is empty, or nil if it is so now.
func (o *overflow) pending(lane string) (emptied <-chan struct{}) {
	o.Store.Update(func(*store.Tx) { emptied = o.emptied[lane] })
	return emptied
}

// roomBytes is how much more the node may store.
func (o *overflow) roomBytes() (room int64) {
	o.Store.Update(func(tx *store.Tx) { room = o.roomIn(tx) })
	return room
}

func (o *overflow) roomIn(tx *store.Tx) int64 {
	if o.Store.Health().Full {
		return 0
	}
	if room, known := o.Broker.Vhosts.RoomBytes(tx); known {
		return room
	}
	return math.MaxInt64
}

// roomNeeded counts a message twice, since it must be written again to leave the overflow.
func roomNeeded(message *message.Message) int64 { return 2 * int64(sizeOf(message)) }

func sizeOf(message *message.Message) int { return len(message.Properties) + len(message.Body) }

// add stores a message and returns what pending would, or nil if the disk has no room for it.
func (o *overflow) add(ctx context.Context, lane string, msg message.Message) (emptied <-chan struct{}) {
	// A disk that is only busy is worth the wait.
	for !o.Store.HasRoom() && !o.Store.Health().Full && o.Store.Health().Err == nil && ctx.Err() == nil {
		step, cancel := context.WithTimeout(ctx, roomPoll)
		_ = o.Store.WaitRoom(step) // the loop looks again
		cancel()
	}
	o.Store.Update(func(tx *store.Tx) {
		list := tx.List(overflowPrefix + lane)
		if sizeOf(&msg) > message.MaxRecordBytes || list.Bytes()+roomNeeded(&msg) > o.roomIn(tx) {
			return
		}
		tx.Append(list, store.Entry{Key: list.Last() + 1, Born: tx.Now(), Body: tx.Write(msg.AppendHeader(nil), msg.Body)})
		o.startWorker(lane)
		emptied = o.emptied[lane]
	})
	return emptied
}

// work empties one lane's overflow. It ends early only when the node stops or its store fails.
func (o *overflow) work(lane string) {
	client, err := o.Broker.Connect(broker.DefaultVhost)
	if err != nil {
		return
	}
	defer client.Close()
	in, err := newIntake(client)
	if err != nil {
		return
	}
	for o.ctx.Err() == nil {
		key, message, ok := o.oldest(lane)
		if !ok {
			return
		}
		obstacle := o.forward(in, lane, message)
		if p := o.pumpOf(message.Exchange); p != nil {
			p.health.setBlocked(obstacle)
		}
		if obstacle != "" {
			wake.Sleep(o.ctx, roomPoll)
			continue
		}
		o.Store.Update(func(tx *store.Tx) { tx.Remove(tx.List(overflowPrefix+lane), key) })
	}
}

// oldest returns the next message to move on. If there is none, it says that the overflow is empty.
func (o *overflow) oldest(lane string) (key uint64, message message.Message, ok bool) {
	o.Store.Update(func(tx *store.Tx) {
		list := tx.List(overflowPrefix + lane)
		for entry, more := tx.Next(list, 0); more; entry, more = tx.Next(list, entry.Key) {
			stored, err := tx.Read(entry.Body)
			if err != nil && !errors.Is(err, store.ErrDamaged) {
				return
			}
			if key, ok = entry.Key, err == nil && message.Decode(stored) == nil; ok {
				return
			}
			tx.Remove(list, entry.Key)
			records.CountDamaged(tx, records.InQueue, 1)
		}
		tx.Drop(list)
		close(o.emptied[lane])
		delete(o.emptied, lane)
	})
	return key, message, ok
}

// forward puts a message on its lane or parks it, or else says what is in the way.
func (o *overflow) forward(in *intake, lane string, message message.Message) (obstacle string) {
	err := in.publish(o.ctx, message)
	switch {
	// Once the shovel is gone, a client's binding to the staging exchange could make a publish seem to succeed.
	case o.pumpOf(message.Exchange) == nil:
		err = errors.New("its shovel left the topology")
	case err == nil:
		return ""
	case !neverFits(err):
		return err.Error()
	}
	if o.Store.WaitHeadroom(o.ctx) != nil || !o.park(lane, err.Error(), message) {
		return "there is no room to park a message that cannot enter the lane: " + err.Error()
	}
	return ""
}
