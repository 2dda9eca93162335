package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/props"
)

// This file decides whether a declaration may stand for an exchange or a queue that exists.
//
// What a client made is compared exactly, as RabbitMQ does. What the topology made is compared by
// effect: the client may leave any option out, and may give any that would change nothing.

// mismatch is the first setting in which a declaration departs from what exists. The zero value is none.
type mismatch struct {
	setting   string
	got, want any
}

func (c *Client) inequivalent(kind, name string, m mismatch) error {
	if m.setting == "" {
		return nil
	}
	return errorf(PreconditionFailed, "inequivalent arg '%s' for %s '%s' in vhost '%s': received '%v' but current is '%v'",
		m.setting, kind, name, c.vhost.name, m.got, m.want)
}

func (s ExchangeSpec) compare(asked ExchangeSpec) mismatch {
	switch {
	case s.Type != asked.Type:
		return mismatch{"type", asked.Type, s.Type}
	case s.Durable != asked.Durable:
		return mismatch{"durable", asked.Durable, s.Durable}
	case s.AutoDelete != asked.AutoDelete:
		return mismatch{"auto_delete", asked.AutoDelete, s.AutoDelete}
	case s.Internal != asked.Internal:
		return mismatch{"internal", asked.Internal, s.Internal}
	case s.Delayed != asked.Delayed:
		return mismatch{"x-delayed-type", asked.Delayed, s.Delayed}
	case s.Alternate != asked.Alternate:
		return mismatch{"alternate-exchange", cmp.Or(asked.Alternate, "none"), cmp.Or(s.Alternate, "none")}
	case s.Dedupe != asked.Dedupe:
		return mismatch{"x-dedupe", asked.Dedupe, s.Dedupe}
	}
	return mismatch{}
}

// compareEffect passes over how long the client wants the exchange to last, since it routes alike while it does.
func (s ExchangeSpec) compareEffect(asked ExchangeSpec) mismatch {
	asked.Durable, asked.AutoDelete = s.Durable, s.AutoDelete
	asked.Delayed, asked.Dedupe = asked.Delayed || s.Delayed, asked.Dedupe || s.Dedupe
	asked.Alternate = cmp.Or(asked.Alternate, s.Alternate)
	return s.compare(asked)
}

func (s QueueSpec) compare(asked QueueSpec) mismatch {
	switch {
	case s.Durable != asked.Durable:
		return mismatch{"durable", asked.Durable, s.Durable}
	case s.AutoDelete != asked.AutoDelete:
		return mismatch{"auto_delete", asked.AutoDelete, s.AutoDelete}
	}
	have, given := s.options(), asked.options()
	for i, option := range have {
		if given[i].Value != option.Value {
			return mismatch{option.Name, orNone(given[i].Value), orNone(option.Value)}
		}
	}
	return mismatch{}
}

// compareEffect takes the node's durability, which holds for a queue that has none of its own.
func (s QueueSpec) compareEffect(asked QueueSpec, byDefault Durability) mismatch {
	if named, _ := asked.Arguments.table().Get("x-queue-type"); named == "classic" && s.is(Stream) {
		return mismatch{"x-queue-type", named, Stream}
	}
	have, merged := s.effect(byDefault), asked.over(s).effect(byDefault)
	if !asked.Durable && *have.Durability == Transient {
		merged.Durable = true
	}
	return have.compare(merged)
}

// over fills the options that s leaves out from another queue.
func (s QueueSpec) over(base QueueSpec) QueueSpec {
	options, fallback := s.options(), base.options()
	for i, option := range options {
		if option.Value == nil {
			options[i] = fallback[i]
		}
	}
	merged := readQueueSpec(options)
	merged.Durable, merged.AutoDelete = s.Durable, s.AutoDelete || base.AutoDelete
	return merged
}

// effect spells a queue's options in one way, so that queues that behave alike are equal.
func (s QueueSpec) effect(byDefault Durability) QueueSpec {
	switch {
	case s.MaxLength == nil && s.MaxBytes == nil, valueOf(s.Overflow) == DropOldest:
		s.Overflow = new(DropOldest)
	case s.DeadLetter == nil:
		s.Overflow = new(RejectNew)
	}
	if valueOf(s.DeliveryLimit) < 0 {
		s.DeliveryLimit = nil
	}
	if valueOf(s.SingleActive) {
		s.Dispatch, s.GroupBy = nil, nil
	}
	s.MaxPriority, s.SingleActive, s.Dedupe = new(valueOf(s.MaxPriority)), new(valueOf(s.SingleActive)), new(valueOf(s.Dedupe))
	s.Dispatch, s.Durability = cmp.Or(s.Dispatch, new(RoundRobin)), cmp.Or(s.Durability, &byDefault)
	return s
}

// promote makes a classic queue of the topology a quorum queue, for a client that relies on every message being kept.
func (s QueueSpec) promote() QueueSpec {
	if s.Type == nil && !s.AutoDelete {
		s.Type, s.promoted = new(Quorum), true
	}
	return s
}

func orNone(value any) any {
	if value == nil {
		return "none"
	}
	return value
}

// entryName names an exchange or a queue of the topology.
type entryName struct {
	queue bool
	name  string
}

// anyValue, in a topology's client_arguments, stands for every value.
const anyValue = "*"

// QueueArguments takes out of a client's arguments those that the topology's entry for the queue expects and overrides.
// It takes no lock.
func (c *Client) QueueArguments(name string, given props.Table) props.Table {
	return c.vhost.withoutExpected(entryName{true, name}, given)
}

// ExchangeArguments is QueueArguments for an exchange.
func (c *Client) ExchangeArguments(name string, given props.Table) props.Table {
	return c.vhost.withoutExpected(entryName{false, name}, given)
}

func (v *vhost) withoutExpected(entry entryName, given props.Table) (kept props.Table) {
	all := v.clientArguments.Load()
	if all == nil || (*all)[entry] == nil {
		return given
	}
	for _, argument := range given {
		value, listed := (*all)[entry].Get(argument.Name)
		isType := argument.Name == "x-queue-type" || argument.Name == "x-delayed-type" // these say how to read the others
		if isType || !listed || value != anyValue && !sameValue(value, argument.Value) {
			kept = append(kept, argument)
		}
	}
	return kept
}
