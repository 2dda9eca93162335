package admin

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/node/internal/forward"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/node/internal/translate"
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
	Origin   string   `json:"origin,omitempty"`
	Text     string   `json:"text,omitempty"`    // in its reason, body, key, ids or headers, in any case
	Through  uint64   `json:"through,omitempty"` // the highest id
}

// ParkedPage is some of the messages that a filter chooses, oldest first.
type ParkedPage struct {
	Total    int             `json:"total"` // on all pages
	Messages []ParkedMessage `json:"messages"`
	Next     uint64          `json:"next,omitempty"`    // the id to go on after
	Through  uint64          `json:"through,omitempty"` // in a filter, it leaves out those parked since
}

// ParkedResult is the outcome of replaying or discarding.
type ParkedResult struct {
	Done      int `json:"done"`
	Remaining int `json:"remaining"` // chosen, but they still cannot be placed
}

// Parked gives up to limit of the chosen messages, oldest first, and how many there are.
func (s *Site) Parked(filter ParkedFilter, limit int) (messages []ParkedMessage, total int) {
	// Only a failed store makes this fail, and that stops the node.
	page, _ := s.ParkedPage(context.Background(), filter, 0, limit)
	return page.Messages, page.Total
}

// ParkedPage gives up to limit of the chosen messages with ids above after.
func (s *Site) ParkedPage(ctx context.Context, filter ParkedFilter, after uint64, limit int) (ParkedPage, error) {
	found, err := s.parked.List(ctx, parking.Filter(filter), after, limit)
	page := ParkedPage{Total: found.Total, Messages: []ParkedMessage{}, Next: found.Next, Through: found.Through}
	for _, p := range found.Messages {
		page.Messages = append(page.Messages, ParkedMessage{
			ID: p.ID, Reason: p.Reason, Origin: cmp.Or(p.Origin, status.Standalone), Lane: p.Lane, Vhost: p.Vhost, Queue: p.Queue,
			Exchange: p.Exchange, Key: p.Key, Bytes: p.BodyBytes, AgeSeconds: p.Age.Seconds(),
		})
	}
	return page, err
}

// ParkedContent gives a parked message as a consumer would get it.
func (s *Site) ParkedContent(id uint64) (message.Message, bool) {
	parked, found := s.parked.Get(id)
	return contentOf(&parked), found
}

// contentOf gives all the bytes of a message that this release cannot read as its body.
func contentOf(parked *parking.Message) (content message.Message) {
	if content.Decode(parked.Payload) != nil {
		return message.Message{Body: parked.Payload}
	}
	content.DropInstructions()
	return content
}

// ReplayParked tries again to place the chosen messages.
func (s *Site) ReplayParked(ctx context.Context, filter ParkedFilter) (result ParkedResult, err error) {
	defer s.parkingChanged()
	result.Done, result.Remaining, err = s.parked.Replay(ctx, parking.Filter(filter))
	return result, err
}

// DiscardParked deletes the chosen messages.
func (s *Site) DiscardParked(ctx context.Context, filter ParkedFilter) (result ParkedResult, err error) {
	defer s.parkingChanged()
	result.Done, err = s.parked.Discard(ctx, parking.Filter(filter))
	return result, err
}

func (s *Site) parkingChanged() {
	if s.Forwarder != nil {
		s.Store.Update(func(tx *store.Tx) {
			s.Forwarder.ParkingChanged(tx)
		})
	}
}

func (s *Site) parkingCounts(tx *store.Tx) parking.Counts {
	counts := s.Broker.Vhosts.Parking().Counts(tx)
	if s.Forwarder != nil {
		counts.Parked += int64(s.Forwarder.Subscriptions().CountEvicted(tx))
	}
	return counts
}

// parkedRouter hands each parked message to the broker or the forwarder, whichever parked it.
type parkedRouter struct{ site *Site }

func (parkedRouter) Target(message *parking.Message) parking.Target {
	return forward.ParkedTarget(message)
}

func (parkedRouter) Mentions(parked *parking.Message, text string) bool {
	content := contentOf(parked)
	properties := translate.Decode(&content, nil)
	return translate.Mentions(&content, &properties, text)
}

func (parkedRouter) CountDamaged(tx *store.Tx) { records.CountDamaged(tx, records.InParking, 1) }

func (r parkedRouter) Replay(tx *store.Tx, message *parking.Message) bool {
	if message.Local {
		return r.site.Broker.Vhosts.ReplayParked(tx, message)
	}
	return r.site.Forwarder != nil && r.site.Forwarder.Replay(tx, message)
}
