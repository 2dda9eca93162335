package broker

import (
	"iter"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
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
	if err := c.rights().MayListen(exchange, pattern); err != nil {
		return "", false, err
	}
	if _, err := c.vhost.FindExchange(exchange); err != nil {
		return "", false, err
	}
	next, more = c.vhost.Retained(tx).Match(tx, exchange, pattern, from, func(value retained.Value) {
		value.Message.RoutingHeader = nil
		value.Message.DropInstructions()
		visit(Retained{Message: value.Message, Age: tx.Now() - value.Born, Revision: value.Revision})
	})
	return next, more, nil
}
