package routing

import (
	"sync/atomic"

	"github.com/ferrymq/ferry/topology/match"
)

// Queue is whatever the owner of a Table keeps messages in. The table only points to it.
type Queue interface {
	comparable
	Durable() bool
}

// Table is the exchanges and bindings of one vhost. It belongs to the store's lock, except for its Snapshot.
// Others read its maps, and those of its exchanges, but only its methods change them.
type Table[Q Queue] struct {
	Exchanges map[string]*Exchange[Q]

	vhost   string
	current atomic.Pointer[Snapshot[Q]]
}

// Exchange is one exchange of a Table.
type Exchange[Q Queue] struct {
	Spec     ExchangeSpec
	Declared bool                   // by the topology
	Deleting bool                   // it has begun to lose its bindings
	Outgoing map[string]*Binding[Q] // by identity
	Incoming map[*Binding[Q]]struct{}

	vhost string
	index Index[*Binding[Q]]
}

// Binding is one binding of a Table. Only its flags ever change, and routing does not read those.
type Binding[Q Queue] struct {
	Spec     BindingSpec
	Identity string
	Source   *Exchange[Q]
	Queue    Q            // the target, or
	Exchange *Exchange[Q] // the target

	ByClient      bool
	Declared      bool // by the topology
	WantsRetained bool // a client has asked for its retained values
}

// Snapshot is a Table at one moment. It never changes, so a plan is still right if its snapshot is still the table's.
type Snapshot[Q Queue] struct {
	exchanges *hashMap[*routes[Q]]
	queues    *hashMap[Q] // that the default exchange leads to
}

type routes[Q Queue] struct {
	spec  ExchangeSpec
	index Index[*Binding[Q]]
}

// NewTable makes a table with the standard exchanges.
func NewTable[Q Queue](vhost string) *Table[Q] {
	t := &Table[Q]{Exchanges: map[string]*Exchange[Q]{}, vhost: vhost}
	t.current.Store(&Snapshot[Q]{})
	for _, name := range match.StandardExchanges() {
		t.PutExchange(ExchangeSpec{Name: name, Type: match.StandardType(name), Durable: true})
	}
	return t
}

// Snapshot needs no lock.
func (t *Table[Q]) Snapshot() *Snapshot[Q] { return t.current.Load() }

// Exchange describes an exchange, or returns nil.
func (s *Snapshot[Q]) Exchange(name string) *ExchangeSpec {
	if found, ok := s.exchanges.get(name); ok {
		return &found.spec
	}
	return nil
}

// Queue finds a queue that messages may name.
func (s *Snapshot[Q]) Queue(name string) (Q, bool) { return s.queues.get(name) }

// AddQueue makes the default exchange lead to a queue.
func (t *Table[Q]) AddQueue(name string, queue Q) {
	s := t.Snapshot()
	t.current.Store(&Snapshot[Q]{s.exchanges, s.queues.with(name, queue)})
}

// RemoveQueue undoes AddQueue. The queue's bindings stay.
func (t *Table[Q]) RemoveQueue(name string) {
	s := t.Snapshot()
	t.current.Store(&Snapshot[Q]{s.exchanges, s.queues.without(name)})
}

// PutExchange makes an exchange, or gives the one of that name another spec.
func (t *Table[Q]) PutExchange(spec ExchangeSpec) *Exchange[Q] {
	e := t.Exchanges[spec.Name]
	if e == nil {
		e = &Exchange[Q]{vhost: t.vhost, Outgoing: map[string]*Binding[Q]{}, Incoming: map[*Binding[Q]]struct{}{}}
		t.Exchanges[spec.Name] = e
	}
	e.Spec, e.index = spec, *NewIndex[*Binding[Q]](spec.Type)
	for _, each := range e.Outgoing {
		e.index.Add(&each.Spec, each)
	}
	t.publish(e)
	return e
}

// RemoveExchange takes an exchange out. The caller then removes its bindings.
func (t *Table[Q]) RemoveExchange(name string) {
	delete(t.Exchanges, name)
	s := t.Snapshot()
	t.current.Store(&Snapshot[Q]{s.exchanges.without(name), s.queues})
}

// Bind finds or makes a binding whose ends exist. The queue is its target, unless that is an exchange.
func (t *Table[Q]) Bind(spec BindingSpec, queue Q) (b *Binding[Q], isNew bool) {
	source, identity := t.Exchanges[spec.Source], spec.Identity()
	if b = source.Outgoing[identity]; b != nil {
		return b, false
	}
	if b = (&Binding[Q]{Spec: spec, Identity: identity, Source: source}); spec.ToExchange {
		b.Exchange = t.Exchanges[spec.Target]
		b.Exchange.Incoming[b] = struct{}{}
	} else {
		b.Queue = queue
	}
	source.Outgoing[identity] = b
	source.index.Add(&b.Spec, b)
	t.publish(source)
	return b, true
}

// Unbind reports whether the binding was there.
func (t *Table[Q]) Unbind(b *Binding[Q]) bool {
	if b.Source.Outgoing[b.Identity] != b {
		return false
	}
	if delete(b.Source.Outgoing, b.Identity); b.Spec.ToExchange {
		delete(b.Exchange.Incoming, b)
	}
	if t.Exchanges[b.Spec.Source] == b.Source { // the index of an exchange that has gone is of no use
		b.Source.index.Remove(&b.Spec, b)
		t.publish(b.Source)
	}
	return true
}

func (t *Table[Q]) publish(e *Exchange[Q]) {
	s := t.Snapshot()
	t.current.Store(&Snapshot[Q]{s.exchanges.with(e.Spec.Name, &routes[Q]{e.Spec, e.index}), s.queues})
}
