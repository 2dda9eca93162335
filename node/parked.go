package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/bridge"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/store"
)

// ParkedMessage is a message that this site has confirmed and could not place.
type ParkedMessage struct {
	ID         uint64  `json:"id"`
	Reason     string  `json:"reason"`
	Origin     string  `json:"origin"`
	Lane       string  `json:"lane"`
	Vhost      string  `json:"vhost"`
	Queue      string  `json:"queue"` // its target; if empty, that is Exchange
	Exchange   string  `json:"exchange"`
	Key        string  `json:"key"`
	Bytes      int     `json:"bytes"`
	AgeSeconds float64 `json:"age_seconds"`
}

// ParkedFilter chooses the parked messages that match all of its fields that are set.
type ParkedFilter struct {
	IDs      []uint64 `json:"ids"`
	Queue    string   `json:"queue"` // that it was meant for, or that it died in
	Lane     string   `json:"lane"`
	Exchange string   `json:"exchange"`
}

// ParkedResult is the outcome of replaying or discarding.
type ParkedResult struct {
	Done      int `json:"done"`
	Remaining int `json:"remaining"` // chosen, but they still cannot be placed
}

// Parked gives up to limit of the chosen messages, oldest first, and how many there are.
func (n *Node) Parked(filter ParkedFilter, limit int) (messages []ParkedMessage, total int) {
	messages = []ParkedMessage{}
	// Only a failed store makes this fail, and that stops the node.
	some, total, _ := n.parked.List(context.Background(), parking.Filter(filter), limit)
	for _, p := range some {
		messages = append(messages, ParkedMessage{
			ID: p.ID, Reason: p.Reason, Origin: cmp.Or(p.Origin, standaloneName), Lane: p.Lane, Vhost: p.Vhost, Queue: p.Queue,
			Exchange: p.Exchange, Key: p.Key, Bytes: p.BodyBytes, AgeSeconds: p.Age.Seconds(),
		})
	}
	return messages, total
}

// ReplayParked tries again to place the chosen messages.
func (n *Node) ReplayParked(ctx context.Context, filter ParkedFilter) (result ParkedResult, err error) {
	defer n.parkingChanged()
	result.Done, result.Remaining, err = n.parked.Replay(ctx, parking.Filter(filter))
	return result, err
}

// DiscardParked deletes the chosen messages.
func (n *Node) DiscardParked(ctx context.Context, filter ParkedFilter) (result ParkedResult, err error) {
	defer n.parkingChanged()
	result.Done, err = n.parked.Discard(ctx, parking.Filter(filter))
	return result, err
}

func (n *Node) parkingChanged() {
	if n.bridge != nil {
		n.store.Update(func(tx *store.Tx) {
			n.bridge.ParkingChanged(tx)
			n.broker.Finish(tx)
		})
	}
}

func (n *Node) parkingCounts(tx *store.Tx) parking.Counts {
	counts := n.broker.Parking().Counts(tx)
	if n.bridge != nil {
		counts.Parked += int64(n.bridge.CountEvicted(tx))
	}
	return counts
}

const codeParked = "messages-parked"

func (n *Node) reportParked(tx *store.Tx, status *Status) {
	counts := n.parkingCounts(tx)
	status.Parked, status.Discarded, status.Unrouted, status.ParkedDropped = counts.Parked, counts.Discarded, counts.Unrouted, counts.Overflowed
	if counts.OverflowedLately > 0 {
		status.problem("parked-dropped", "%s dropped %s, because its space for them was full", status.describeSelf(), counted(counts.OverflowedLately, "parked message"))
	}
	if counts.Parked == 0 {
		return
	}
	sample := ""
	if newest, ok := n.parked.Newest(tx); ok {
		sample = fmt.Sprintf(" (the latest has key %q: %s)", newest.Key, newest.Reason)
	}
	status.problem(codeParked, "%s", describeParked(counts.Parked, sample))
}

// describeParked has no sample for other sites, which learn nothing of this one's messages.
func describeParked(count int64, sample string) string {
	return fmt.Sprintf(`%s could not be placed%s; "ferry parked" lists, replays and discards such messages`, counted(count, "message"), sample)
}

// parkedRouter hands each parked message to the broker or the bridge, whichever parked it.
type parkedRouter struct{ node *Node }

func (parkedRouter) Target(message *parking.Message) parking.Target {
	return bridge.ParkedTarget(message)
}
func (parkedRouter) CountDamaged(tx *store.Tx) { broker.CountDamaged(tx, broker.InParking, 1) }
func (r parkedRouter) Finish(tx *store.Tx)     { r.node.broker.Finish(tx) }

func (r parkedRouter) Replay(tx *store.Tx, message *parking.Message) bool {
	if message.Local {
		return r.node.broker.ReplayParked(tx, message)
	}
	return r.node.bridge != nil && r.node.bridge.Replay(tx, message)
}
