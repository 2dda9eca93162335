package broker

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// content decodes a queued message's properties if something asks for them.
type content struct {
	message    *message.Message
	properties *props.Properties
}

func (c *content) Field(name string) any {
	if c.properties == nil {
		decoded, _ := props.Decode(c.message.Properties) // checked when it was routed
		c.properties = &decoded
	}
	return c.properties.Field(name)
}

func (c *consumer) selects(message *content) bool {
	return (c.spec.Selector == nil || c.spec.Selector.Matches(message)) && (c.spec.MaxBytes == 0 || c.suits(message.message))
}

// enlist makes a consumer the last to have its turn.
func (q *Queue) enlist(added *consumer) {
	if routing.ValueOf(q.spec.SingleActive) || q.nextConsumer == 0 || q.nextConsumer >= len(q.consumers) {
		q.consumers, q.nextConsumer = append(q.consumers, added), 0
		return
	}
	q.consumers = slices.Insert(q.consumers, q.nextConsumer, added)
	q.nextConsumer++
}

// dismiss removes a consumer, and costs no other its turn.
func (q *Queue) dismiss(gone *consumer) {
	if at := slices.Index(q.consumers, gone); at >= 0 {
		q.consumers = slices.Delete(q.consumers, at, at+1)
		if at < q.nextConsumer {
			q.nextConsumer--
		}
	}
}

// candidates is the consumers that may be given messages.
func (q *Queue) candidates() []*consumer {
	if routing.ValueOf(q.spec.SingleActive) && len(q.consumers) > 0 {
		return q.consumers[:1]
	}
	return q.consumers
}

// wants reports whether some consumer has room, and whether the choice among them depends on the message.
func (q *Queue) wants() (room, particular bool) {
	for _, each := range q.candidates() {
		if each.freeSlots() > 0 {
			if each.spec.selective() {
				return true, true
			}
			room = true
			if q.selective == 0 {
				break
			}
		}
	}
	return room, q.spec.GroupBy != nil
}

// choose picks, by the queue's rule, among the consumers of the highest
// priority that have room and want the message. With a nil message none is selective.
func (q *Queue) choose(message *content) (chosen *consumer) {
	all, rule := q.candidates(), routing.ValueOf(q.spec.Dispatch)
	chosenAt, equals := 0, 0
	for i := range all {
		at := (q.nextConsumer + i) % len(all)
		each := all[at]
		if chosen != nil && each.spec.Priority < chosen.spec.Priority || each.freeSlots() == 0 || !each.selects(message) {
			continue
		}
		if equals++; chosen == nil || each.spec.Priority > chosen.spec.Priority {
			equals = 1
		}
		if equals == 1 || rule == routing.Random && rand.IntN(equals) == 0 || rule == routing.FirstCome && each.ticket < chosen.ticket {
			chosen, chosenAt = each, at
		}
		if q.ranked == 0 && rule != routing.Random && rule != routing.FirstCome {
			break
		}
	}
	if chosen != nil {
		q.nextConsumer = chosenAt + 1
	}
	return chosen
}

// rejoin puts a consumer at the back of the line for first come, first served.
func (c *consumer) rejoin() {
	c.queue.tickets++
	c.ticket = c.queue.tickets
}

// group is the messages with one group key that a consumer holds. While there
// are any, no other consumer gets a message of that group.
type group struct {
	key     string
	owner   *consumer
	holding int
}

var groupSeed = maphash.MakeSeed()

// chooseFor picks the consumer for the head of the queue, or nil if it must wait.
func (q *Queue) chooseFor(message *content) (*consumer, *group) {
	var value any
	if q.spec.GroupBy != nil {
		value = message.Field(*q.spec.GroupBy)
	}
	if value == nil {
		return q.choose(message), nil
	}
	key := fmt.Sprint(value)
	found := q.groups[key]
	if found == nil {
		// Rendezvous hashing remembers nothing, and moves few groups when consumers come and go.
		found = &group{key: key}
		var best uint64
		for _, each := range q.candidates() {
			score := maphash.Comparable(groupSeed, group{key: key, owner: each})
			if owner := found.owner; owner == nil || each.spec.Priority > owner.spec.Priority || each.spec.Priority == owner.spec.Priority && score > best {
				found.owner, best = each, score
			}
		}
	}
	if found.owner.cancelled || found.owner.freeSlots() == 0 {
		return nil, nil
	}
	return found.owner, found
}

func (q *Queue) joinGroup(g *group) {
	if g == nil {
		return
	}
	if q.groups == nil {
		q.groups = map[string]*group{}
	}
	g.holding++
	q.groups[g.key] = g
}

func (q *Queue) leaveGroup(g *group) {
	if g == nil {
		return
	}
	if g.holding--; g.holding == 0 {
		delete(q.groups, g.key)
	}
}
