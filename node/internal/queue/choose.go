package queue

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// consumerSet is a queue's consumers, and whose turn it is.
type consumerSet struct {
	spec      *routing.QueueSpec // the queue's
	all       []*Consumer
	next      int
	selective int // how many of them take only some messages
	ranked    int // how many have a priority
	tickets   uint64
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
func (s *consumerSet) add(added *Consumer) {
	if routing.ValueOf(s.spec.SingleActive) || s.next == 0 || s.next >= len(s.all) {
		s.all, s.next = append(s.all, added), 0
		return
	}
	s.all = slices.Insert(s.all, s.next, added)
	s.next++
}

// remove removes a consumer, and costs no other its turn.
func (s *consumerSet) remove(gone *Consumer) {
	if at := slices.Index(s.all, gone); at >= 0 {
		s.all = slices.Delete(s.all, at, at+1)
		if at < s.next {
			s.next--
		}
	}
}

// candidates is the consumers that may be given messages.
func (s *consumerSet) candidates() []*Consumer {
	if routing.ValueOf(s.spec.SingleActive) && len(s.all) > 0 {
		return s.all[:1]
	}
	return s.all
}

// wants reports whether some consumer has room, and whether the choice among them depends on the message.
func (s *consumerSet) wants() (room, particular bool) {
	for _, each := range s.candidates() {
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
	return room, s.spec.GroupBy != nil
}

// choose picks, by the queue's rule, among the consumers of the highest
// priority that have room and want the message. With a nil message none is selective.
func (s *consumerSet) choose(content *message.Parsed) (chosen *Consumer) {
	all, rule := s.candidates(), routing.ValueOf(s.spec.Dispatch)
	chosenAt, equals := 0, 0
	for i := range all {
		at := (s.next + i) % len(all)
		each := all[at]
		if chosen != nil && each.Priority < chosen.Priority || each.freeSlots() == 0 || !each.selects(content) {
			continue
		}
		if equals++; chosen == nil || each.Priority > chosen.Priority {
			equals = 1
		}
		if equals == 1 || rule == routing.Random && rand.IntN(equals) == 0 || rule == routing.FirstCome && each.ticket < chosen.ticket {
			chosen, chosenAt = each, at
		}
		if s.ranked == 0 && rule != routing.Random && rule != routing.FirstCome {
			break
		}
	}
	if chosen != nil {
		s.next = chosenAt + 1
	}
	return chosen
}

// rejoin puts a consumer at the back of the line for first come, first served.
func (c *Consumer) rejoin() {
	c.queue.consumers.tickets++
	c.ticket = c.queue.consumers.tickets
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
	if s.spec.GroupBy != nil {
		value = content.Field(*s.spec.GroupBy)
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
		for _, each := range s.candidates() {
			if !each.selects(content) {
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
	return packetOverhead+len(m.Key)+len(m.Path)+len(m.Properties)+len(m.Body) <= limit ||
		!slices.ContainsFunc(c.queue.consumers.all, func(other *Consumer) bool { return other.MaxBytes == 0 || other.MaxBytes > limit })
}
