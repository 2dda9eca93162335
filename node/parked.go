package node

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/bridge"
)

// ParkedMessage is a message that reached this site and could not be placed.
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
	IDs   []uint64 `json:"ids"`
	Queue string   `json:"queue"`
	Lane  string   `json:"lane"`
}

// ParkedResult is the outcome of replaying or discarding.
type ParkedResult struct {
	Done      int `json:"done"`
	Remaining int `json:"remaining"` // chosen, but they still cannot be placed
}

// Parked gives up to limit of the chosen messages, oldest first, and how many there are.
func (n *Node) Parked(filter ParkedFilter, limit int) (messages []ParkedMessage, total int) {
	messages = []ParkedMessage{}
	if n.bridge == nil {
		return messages, 0
	}
	// Only a failed store makes this fail, and that stops the node.
	some, total, _ := n.bridge.ListParked(context.Background(), bridge.Filter(filter), limit)
	for _, p := range some {
		messages = append(messages, ParkedMessage{
			ID: p.ID, Reason: p.Reason, Origin: p.Origin, Lane: p.Lane, Vhost: p.Vhost, Queue: p.Queue,
			Exchange: p.Exchange, Key: p.Key, Bytes: p.Bytes, AgeSeconds: p.Age.Seconds(),
		})
	}
	return messages, total
}

// ReplayParked tries again to place the chosen messages.
func (n *Node) ReplayParked(ctx context.Context, filter ParkedFilter) (ParkedResult, error) {
	return n.unpark(ctx, filter, true)
}

// DiscardParked deletes the chosen messages.
func (n *Node) DiscardParked(ctx context.Context, filter ParkedFilter) (ParkedResult, error) {
	return n.unpark(ctx, filter, false)
}

func (n *Node) unpark(ctx context.Context, filter ParkedFilter, replay bool) (result ParkedResult, err error) {
	if n.bridge != nil {
		result.Done, result.Remaining, err = n.bridge.Unpark(ctx, bridge.Filter(filter), replay)
	}
	return result, err
}
