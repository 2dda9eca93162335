package broker

import (
	"github.com/ferrymq/ferry/node/internal/deadletter"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Replayed is the outcome for one dead letter.
type Replayed struct {
	Home deadletter.Home
	Err  error // why it stays where it is
}

// Home says where a replay would send a browsed message, and reports false if it is no dead letter.
func (in Inspector) Home(found *queue.Browsed) (deadletter.Home, bool) {
	return deadletter.HomeOf(found.Stored, in.client.vhost.Site(), found.Queue)
}

// LastPosition is the Position of the queue's latest arrival. Work that stops there ends, however many more arrive.
func (in Inspector) LastPosition() (last uint64, err error) {
	err = in.inspect(func(_ *store.Tx, q *vhosts.Queue) error {
		last = q.Browser.LastPosition()
		return nil
	})
	return last, err
}

// Replay moves dead letters back to the queues where they last died, in one record, and returns once this is on disk.
// One that cannot move does not stop the rest. They enter no exchange, so no other queue or site gets them a second time.
// The caller gives no more than one step of Browse.
func (in Inspector) Replay(ids ...string) (outcomes []Replayed, err error) {
	c, b := in.client, in.client.broker
	if b.store.Health().Full {
		return nil, vhosts.ErrNoRoomToReplay
	}
	err = b.await(func(tx *store.Tx) (moved bool, err error) {
		// Anybody can write an x-death header, so this needs the right to reach every queue.
		if err := c.rights().MayPublish(""); err != nil {
			return false, err
		}
		q, err := c.readableQueue(in.queueName)
		if err != nil {
			return false, err
		}
		for _, id := range ids {
			home, err := q.Replay(tx, id)
			outcomes, moved = append(outcomes, Replayed{home, err}), moved || err == nil
		}
		return moved, nil
	})
	return outcomes, err
}
