package queue

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// consumerSet is a queue's consumers, and whose turn it is.
type consumerSet struct {
	queue     *Queue
	all       line // oldest first
	open      line // those whose own prefetch has room, in the order of their turns
	turns     uint64
	served    uint64 // the latest turn that has been taken
	selective int    // how many of them take only some messages
	ranked    int    // how many have a priority
	groups    map[string]*group
}

// tally keeps the counts when a consumer comes or goes.
func (s *consumerSet) tally(c *Consumer, change int) {
	if c.selective() {
		s.selective += change
	}
	if c.Priority != 0 {
		s.ranked += change
	}
}

func (c *Consumer) selects(content *message.Parsed) bool {
	return (c.Selector == nil || c.Selector.Matches(content)) && (c.MaxBytes == 0 || c.suits(&content.Message))
}

// add makes a consumer the last to have its turn.
func (s *consumerSet) add(c *Consumer) {
	s.all.push(&c.inAll, c)
	s.tally(c, 1)
	s.rejoin(c)
}

func (s *consumerSet) remove(c *Consumer) {
	s.all.remove(&c.inAll)
	s.open.remove(&c.inOpen)
	s.tally(c, -1)
}

// candidates is the consumers that may be given a message now, in the order of their turns.
func (s *consumerSet) candidates(yield func(*Consumer) bool) {
	if !routing.ValueOf(s.queue.Spec.SingleActive) {
		s.open.each(yield)
	} else if s.all.first != nil {
		yield(s.all.first.consumer)
	}
}

// wants reports whether some consumer has room, and whether the choice among them depends on the message.
func (s *consumerSet) wants() (room, particular bool) {
	for each := range s.candidates {
		if each.freeSlots() > 0 {
			if each.selective() {
				return true, true
			}
			room = true
			if s.selective == 0 {
				break
			}
		}
	}
	return room, s.queue.Spec.GroupBy != nil
}

// choose picks, by the queue's rule, among the consumers of the highest
// priority that have room and want the message. With a nil message none is selective.
func (s *consumerSet) choose(content *message.Parsed) (chosen *Consumer) {
	random, equals := routing.ValueOf(s.queue.Spec.Dispatch) == routing.Random, 0
	for each := range s.candidates {
		if chosen != nil && each.Priority < chosen.Priority || each.freeSlots() == 0 || !each.selects(content) {
			continue
		}
		if equals++; chosen == nil || each.Priority > chosen.Priority {
			equals = 1
		}
		if equals == 1 || random && rand.IntN(equals) == 0 {
			chosen = each
		}
		if s.ranked == 0 && !random {
			break
		}
	}
	return chosen
}

// rejoin puts a consumer at the back of the line, or out of it while its prefetch is used up, so that busy ones cost a message nothing.
func (s *consumerSet) rejoin(c *Consumer) {
	s.served = max(s.served, c.turn)
	if s.turns, c.turn = s.turns+1, s.turns; c.full() {
		s.open.remove(&c.inOpen)
	} else {
		s.open.push(&c.inOpen, c)
	}
}

// reopen brings back a consumer that has room again. As in RabbitMQ, it keeps its turn unless that has been passed over.
// It moves ahead of only so many others, which bounds the work.
func (s *consumerSet) reopen(c *Consumer) {
	const mostPassed = 32
	if c.cancelled || c.inOpen.consumer != nil {
		return
	}
	if c.turn < s.served {
		s.turns, c.turn = s.turns+1, s.turns
	}
	before := s.open.last
	if routing.ValueOf(s.queue.Spec.Dispatch) != routing.FirstCome {
		for passed := 0; passed < mostPassed && before != nil && before.consumer.turn > c.turn; passed++ {
			before = before.before
		}
	}
	s.open.insert(&c.inOpen, c, before)
}

// group is the messages with one group key that a consumer holds. While there
// are any, no other consumer gets a message of that group.
type group struct {
	key     string
	owner   *Consumer
	holding int
}

var groupSeed = maphash.MakeSeed()

// chooseFor picks the consumer for a message, or nil if it must wait. With nil, a group is one whose consumer is busy.
func (s *consumerSet) chooseFor(content *message.Parsed) (*Consumer, *group) {
	var value any
	if s.queue.Spec.GroupBy != nil {
		value = content.Field(*s.queue.Spec.GroupBy)
	} else if content.Message.Grouped() {
		value = content.Field(message.HeaderGroup)
	}
	if value == nil {
		return s.choose(content), nil
	}
	key := fmt.Sprint(value)
	found := s.groups[key]
	if found != nil && !found.owner.selects(content) {
		return s.choose(content), nil // selectors have split the group
	}
	if found == nil {
		// Rendezvous hashing remembers nothing, and moves few groups when consumers come and go.
		found = &group{key: key}
		var best uint64
		for each := range s.all.each {
			if !each.selects(content) || routing.ValueOf(s.queue.Spec.SingleActive) && each != s.all.first.consumer {
				continue
			}
			score := maphash.Comparable(groupSeed, group{key: key, owner: each})
			if owner := found.owner; owner == nil || each.Priority > owner.Priority || each.Priority == owner.Priority && score > best {
				found.owner, best = each, score
			}
		}
	}
	if found.owner == nil {
		return nil, nil
	}
	if found.owner.cancelled || found.owner.freeSlots() == 0 {
		return nil, found
	}
	return found.owner, found
}

func (s *consumerSet) joinGroup(g *group) {
	if g == nil {
		return
	}
	if s.groups == nil {
		s.groups = map[string]*group{}
	}
	g.holding++
	s.groups[g.key] = g
}

func (s *consumerSet) leaveGroup(g *group) {
	if g == nil {
		return
	}
	if g.holding--; g.holding == 0 {
		delete(s.groups, g.key)
	}
}

// packetOverhead is about what a protocol adds to a message's key, properties and body.
const packetOverhead = 64

// suits reports whether a consumer with a size limit should be offered a message. One that may be too large
// is left to the consumers that take the most, whose front end knows for sure.
func (c *Consumer) suits(m *message.Message) bool {
	limit := c.MaxBytes
	if packetOverhead+len(m.Key)+len(m.Path)+len(m.Properties)+len(m.Body) <= limit {
		return true
	}
	for other := range c.queue.consumers.all.each {
		if other.MaxBytes == 0 || other.MaxBytes > limit {
			return false
		}
	}
	return true
}
