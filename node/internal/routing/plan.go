package routing

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/topology/match"
)

// Plan is a message, and the exchanges and queues that it has reached in one Snapshot. Making it changes nothing.
// Reset makes it ready for another message, so that a run of them allocates nothing.
type Plan[Q Queue] struct {
	message.Parsed
	Exchanges []string
	Queues    []Q
	Dedupe    bool // it has reached an exchange that drops resends
	Examined  int  // bindings

	snapshot      *Snapshot[Q]
	delaying      bool
	seenExchanges set[*routes[Q]]
	seenQueues    set[Q]
}

// Reset starts a plan for a message, which is yet to be parsed.
func (p *Plan[Q]) Reset(snapshot *Snapshot[Q], m message.Message) {
	p.Parsed.Reset(m)
	p.snapshot, p.Exchanges, p.Queues = snapshot, p.Exchanges[:0], p.Queues[:0]
	p.Dedupe, p.delaying, p.Examined = false, false, 0
	p.seenExchanges.reset()
	p.seenQueues.reset()
}

// Snapshot is the one that the plan is made from.
func (p *Plan[Q]) Snapshot() *Snapshot[Q] { return p.snapshot }

// EnterQueue routes the message straight to a queue, and reports whether that exists.
func (p *Plan[Q]) EnterQueue(name string) bool {
	queue, ok := p.snapshot.queues.get(name)
	if ok {
		p.reach(queue)
	}
	return ok
}

func (p *Plan[Q]) reach(queue Q) {
	if p.seenQueues.add(queue) {
		p.Queues = append(p.Queues, queue)
	}
}

// Follow routes the message through an exchange and those bound to it, and reports whether it exists.
// Where no binding matches, it goes to the alternate exchange unless leadsOn says that something else takes it.
func (p *Plan[Q]) Follow(name string, leadsOn func(exchange string) bool) bool {
	if name == "" {
		p.EnterQueue(p.Message.Key)
		for _, key := range p.MoreKeys {
			p.EnterQueue(key)
		}
		return true
	}
	first, ok := p.snapshot.exchanges.get(name)
	if !ok {
		return false
	}
	var buffer [4]*routes[Q]
	for pending := append(buffer[:0], first); len(pending) > 0; pending = pending[1:] {
		current := pending[0]
		if current == nil || !p.seenExchanges.add(current) {
			continue
		}
		p.Exchanges = append(p.Exchanges, current.spec.Name)
		p.delaying, p.Dedupe = p.delaying || current.spec.Delayed, p.Dedupe || current.spec.Dedupe
		matched := false
		p.match(current, func(b *Binding[Q]) {
			if matched = true; b.Spec.ToExchange {
				next, _ := p.snapshot.exchanges.get(b.Spec.Target)
				pending = append(pending, next)
			} else {
				p.reach(b.Queue)
			}
		})
		if !matched && current.spec.Alternate != "" {
			if alternate, ok := p.snapshot.exchanges.get(current.spec.Alternate); ok && !leadsOn(current.spec.Name) {
				pending = append(pending, alternate)
			}
		}
	}
	return true
}

// match visits the bindings of one exchange that take the message, under any of its keys.
func (p *Plan[Q]) match(through *routes[Q], visit func(*Binding[Q])) {
	if match.ChoosesOne(through.spec.Type) {
		if chosen := p.choose(through); chosen != nil {
			visit(chosen)
		}
		return
	}
	p.AnyKey(func(key string) bool {
		return through.index.Find(key, &p.Parsed, func(b *Binding[Q]) bool {
			if p.Examined++; b.Spec.Accepts(through.spec.Type, &p.Parsed) {
				visit(b)
			}
			return false
		})
	})
}

// EnterAlone routes the message through an exchange to its queues, and not on to other exchanges.
func (p *Plan[Q]) EnterAlone(name string) {
	p.EnterBindings(name, func(*Binding[Q]) bool { return true })
}

// EnterBindings is EnterAlone through only some of the bindings to queues.
func (p *Plan[Q]) EnterBindings(name string, wanted func(*Binding[Q]) bool) {
	if through, ok := p.snapshot.exchanges.get(name); ok {
		p.seenExchanges.add(through)
		p.match(through, func(b *Binding[Q]) {
			if !b.Spec.ToExchange && wanted(b) {
				p.reach(b.Queue)
			}
		})
	}
}

// ExchangeType gives the type of an exchange in the message's vhost, or "".
func (p *Plan[Q]) ExchangeType(name string) string {
	if spec := p.snapshot.Exchange(name); spec != nil {
		return spec.Type
	}
	return ""
}

// Forget drops what the message has reached so far, and keeps it from reaching those again. It reports whether any was a queue.
func (p *Plan[Q]) Forget() (hadQueue bool) {
	hadQueue = len(p.Queues) > 0
	p.Exchanges, p.Queues = p.Exchanges[:0], p.Queues[:0]
	return hadQueue
}

// Delay is how long the message is held back from its queues.
func (p *Plan[Q]) Delay() time.Duration {
	if p.delaying {
		return max(p.OwnDelay, p.ExchangeDelay)
	}
	return p.OwnDelay
}

// Delaying reports whether the message has reached a delayed exchange.
func (p *Plan[Q]) Delaying() bool { return p.delaying }

// SetDelaying says that it did so at another site, which passed it on without queueing it.
func (p *Plan[Q]) SetDelaying() { p.delaying = true }

// set remembers what one message has reached. Most reach little, so it makes a map only when it grows.
type set[T comparable] struct {
	few   [8]T
	count int
	many  map[T]struct{}
}

// add reports whether the value is new.
func (s *set[T]) add(value T) bool {
	if slices.Contains(s.few[:s.count], value) {
		return false
	}
	if s.count < len(s.few) {
		s.few[s.count] = value
		s.count++
		return true
	}
	if s.many == nil {
		s.many = map[T]struct{}{}
	}
	before := len(s.many)
	s.many[value] = struct{}{}
	return len(s.many) > before
}

func (s *set[T]) reset() {
	if s.count = 0; len(s.many) > 0 {
		clear(s.many)
	}
}
