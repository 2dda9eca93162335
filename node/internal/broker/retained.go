package broker

import (
	"iter"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Retained is the value that an exchange keeps for one routing key.
type Retained struct {
	Message  message.Message
	Age      time.Duration
	Revision retained.Revision
}

// Retained gives an exchange's values whose keys match a topic pattern, in the
// order of their keys. It reads them in steps, and holds no lock while the loop's body runs.
func (c *Client) Retained(exchange, pattern string) iter.Seq2[Retained, error] {
	return func(yield func(Retained, error) bool) {
		for from, more := "", true; more; {
			var some []Retained
			var err error
			c.broker.store.Update(func(tx *store.Tx) {
				from, more, err = c.matchRetained(tx, exchange, pattern, from, func(value Retained) { some = append(some, value) })
			})
			if err != nil {
				yield(Retained{}, err)
				return
			}
			for _, value := range some {
				if !yield(value, nil) {
					return
				}
			}
		}
	}
}

// matchRetained visits one step of the matching values from a key onwards, and says where to go on.
func (c *Client) matchRetained(tx *store.Tx, exchange, pattern, from string, visit func(Retained)) (next string, more bool, err error) {
	if err := c.mayListen(exchange, pattern); err != nil {
		return "", false, err
	}
	if _, err := c.vhost.findExchange(exchange); err != nil {
		return "", false, err
	}
	s, now := c.vhost.openShelf(tx), tx.Now()
	s.tidy(tx)
	prefix, wild := pattern, strings.IndexAny(pattern, "*#")
	if wild >= 0 {
		prefix = strings.TrimSuffix(pattern[:wild], ".") // "a.#" matches "a"
	}
	at, _ := s.search(exchange, max(from, prefix))
	var budget effort
	for looked, each := range s.slots[at:] {
		if each.exchange != exchange || !strings.HasPrefix(each.key, prefix) || wild < 0 && each.key != pattern {
			break
		}
		if !budget.within(dropsPerStep) || looked == 4*scansPerStep {
			return each.key, true, nil
		}
		if !each.live(now) || !match.Topic(pattern, each.key) {
			continue
		}
		if msg, entry, ok := s.read(tx, each); ok {
			budget.spend(entry, dropsPerStep)
			if msg.Journey = nil; msg.Instructed {
				msg.Properties, msg.Instructed = message.WithoutInstructions(msg.Properties), false
			}
			visit(Retained{Message: msg, Age: now - entry.Born, Revision: each.revision})
		}
	}
	return "", false, nil
}
