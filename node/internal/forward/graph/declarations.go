package graph

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology"
)

// Declarations translates a site's part of the topology for its broker, by vhost.
func Declarations(part *topology.SiteConfig) map[string]*routing.Declared {
	all := map[string]*routing.Declared{}
	for _, vhost := range part.Vhosts {
		all[vhost] = &routing.Declared{}
	}
	for _, e := range part.Exchanges {
		all[e.Vhost].Exchanges = append(all[e.Vhost].Exchanges, routing.ExchangeSpec{
			Name: e.Name, Type: e.Type, Durable: true, Internal: e.Internal, Alternate: e.Alternate, Delayed: e.Delayed, Dedupe: e.Dedupe,
			HashHeader: e.HashHeader, HashProperty: e.HashProperty, Arguments: clientArguments(e.ClientArguments),
		})
	}
	for _, q := range part.Queues {
		all[q.Vhost].Queues = append(all[q.Vhost].Queues, queueSpec(q))
	}
	for _, each := range part.Bindings {
		all[each.Vhost].Bindings = append(all[each.Vhost].Bindings, bindingSpec(each))
	}
	return all
}

func queueSpec(q topology.Queue) routing.QueueSpec {
	spec := routing.QueueSpec{
		Name: q.Name, Durable: true, AutoDelete: q.AutoDelete, Expires: ifSet(q.Expires), MessageTTL: q.TTL, MaxLength: q.MaxLength, MaxBytes: q.MaxBytes,
		DeadLetter: ifSet(q.DeadLetter), DeadLetterKey: ifSet(q.DeadLetterKey),
		DeliveryLimit: q.DeliveryLimit, MaxPriority: ifSet(int64(q.MaxPriority)), MaxAge: ifSet(q.MaxAge),
		SingleActive: ifSet(q.SingleActive), Dispatch: ifSet(q.Dispatch), GroupBy: ifSet(q.GroupBy),
		Durability: ifSet(message.Durability(q.Durability)), Dedupe: ifSet(q.Dedupe), ConsumerTimeout: ifSet(q.ConsumerTimeout),
		Arguments: clientArguments(q.ClientArguments),
	}
	if q.DeadLetterDefault {
		spec.DeadLetter = new("")
	}
	if q.DeadLetterEmptyKey {
		spec.DeadLetterKey = new("")
	}
	if q.Quorum {
		spec.Type = new(routing.Quorum)
	}
	switch {
	case q.Stream:
		spec.Type = new(routing.Stream)
	case !q.Limited():
	case q.DeadLetterRejected:
		spec.Overflow = new(routing.RejectAndDeadLetter)
	case q.Overflow == topology.DropOldest:
		spec.Overflow = new(routing.DropOldest)
	default:
		spec.Overflow = new(routing.RejectNew)
	}
	return spec
}

func bindingSpec(b topology.Binding) routing.BindingSpec {
	spec := routing.BindingSpec{Source: b.Source, Target: b.Target, ToExchange: b.ToExchange, Key: b.Key, Where: b.Where, Arguments: tableOf(b.Headers)}
	if b.Match != "" {
		spec.Arguments = spec.Arguments.Set("x-match", b.Match)
	}
	return spec
}

func clientArguments(values map[string]any) routing.Arguments {
	if values == nil {
		return ""
	}
	return routing.KeepArguments(tableOf(values))
}

func tableOf(values map[string]any) (table props.Table) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		table = append(table, props.Field{Name: name, Value: values[name]})
	}
	return table
}

func ifSet[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
