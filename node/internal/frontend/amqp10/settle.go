package amqp10

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
)

// unsettled holds a session's deliveries to the client by their ids. The writer adds to it, and the reader takes from it.
// The broker bounds how many there are.
type unsettled struct {
	mutex sync.Mutex
	byID  map[uint32]delivery
}

type delivery struct {
	link *outbound
	tag  uint64
	// retired is set while a transaction has its outcome, and settled if the client has forgotten it since.
	retired, settled bool
}

func (u *unsettled) add(id uint32, d delivery) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.byID == nil {
		u.byID = map[uint32]delivery{}
	}
	u.byID[id] = d
}

// update visits the deliveries in a range of ids in order, and removes those that visit does not keep.
// A range may be far wider than the table, and then costs only as much as that.
func (u *unsettled) update(first, last uint32, visit func(id uint32, d delivery) (changed delivery, keep bool)) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	one := func(id uint32) {
		if d, found := u.byID[id]; !found {
			return
		} else if d, keep := visit(id, d); keep {
			u.byID[id] = d
		} else {
			delete(u.byID, id)
		}
	}
	if span := last - first; uint64(span) < uint64(len(u.byID)) {
		for offset := range span + 1 {
			one(first + offset)
		}
		return
	}
	var offsets []uint32
	for id := range u.byID {
		if id-first <= last-first {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	for _, offset := range offsets {
		one(first + offset)
	}
}

// abandon removes what a link holds, other than for a transaction, and appends a settlement for each.
func (u *unsettled) abandon(dst []broker.Settlement, l *outbound, verdict queue.Verdict) []broker.Settlement {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for id, d := range u.byID {
		if d.link == l && !d.retired {
			delete(u.byID, id)
			dst = append(dst, broker.Settlement{Tag: d.tag, Verdict: verdict})
		}
	}
	return dst
}

func verdictOf(state *wire.State, l *outbound) queue.Verdict {
	switch {
	case state.Outcome == wire.Accepted:
		return queue.Ack
	case state.Outcome == wire.Rejected, state.Undeliverable: // as in RabbitMQ
		return queue.Discard
	case state.Failed:
		return queue.Retry
	case state.Outcome == wire.Released, state.Outcome == wire.Modified:
		return queue.Release
	}
	return l.fallback
}

func (c *connection) disposition(s *session, frame *wire.Frame) error {
	var told wire.Disposition
	switch told.Read(&frame.Fields); {
	case frame.Fields.Err() != nil:
		return frame.Fields.Err()
	case !told.Receiver: // the server settles first, so it has forgotten the client's own deliveries
		return nil
	case told.State.Outcome == wire.Unknown && !told.Settled:
		return nil
	case int32(told.Last-told.First) < 0:
		return wire.Errorf(wire.InvalidField, "a disposition's last id, %d, comes before its first, %d", told.Last, told.First)
	case told.State.Transaction != nil:
		return c.retire(s, &told)
	}
	b, err := c.batchFor(s)
	if err != nil {
		return err
	}
	s.unsettled.update(told.First, told.Last, func(_ uint32, d delivery) (delivery, bool) {
		if d.settled = d.settled || told.Settled; !d.retired {
			b.settlements = append(b.settlements, broker.Settlement{Tag: d.tag, Verdict: verdictOf(&told.State, d.link)})
		}
		return d, d.retired
	})
	if told.Settled {
		return nil
	}
	// The client waits for the server to settle first, and then counts on never seeing the message again.
	answer := told
	answer.Receiver, answer.Settled = false, true
	if err = c.flush(); err == nil {
		c.client.PostSyncedOrStalled(c.notes.make(func(w *writer) { w.disposition(s, &answer) }))
	}
	return err
}
