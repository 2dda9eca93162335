package routing

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/message"
)

// This file decides whether a declaration may stand for an exchange or a queue that exists.
//
// What a client made is compared exactly, as RabbitMQ does. What the topology made is compared by
// effect: the client may leave any option out, and may give any that would change nothing.

// Mismatch is the first setting in which a declaration departs from what exists. The zero value is none.
type Mismatch struct {
	Setting   string
	Got, Want any
}

// Compare finds the first setting in which a declaration differs.
func (s ExchangeSpec) Compare(asked ExchangeSpec) Mismatch {
	switch {
	case s.Type != asked.Type:
		return Mismatch{"type", asked.Type, s.Type}
	case s.Durable != asked.Durable:
		return Mismatch{"durable", asked.Durable, s.Durable}
	case s.AutoDelete != asked.AutoDelete:
		return Mismatch{"auto_delete", asked.AutoDelete, s.AutoDelete}
	case s.Internal != asked.Internal:
		return Mismatch{"internal", asked.Internal, s.Internal}
	case s.Delayed != asked.Delayed:
		return Mismatch{"x-delayed-type", asked.Delayed, s.Delayed}
	case s.Alternate != asked.Alternate:
		return Mismatch{"alternate-exchange", cmp.Or(asked.Alternate, "none"), cmp.Or(s.Alternate, "none")}
	case s.Dedupe != asked.Dedupe:
		return Mismatch{"x-dedupe", asked.Dedupe, s.Dedupe}
	}
	return Mismatch{}
}

// CompareEffect passes over how long the client wants the exchange to last, since it routes alike while it does.
func (s ExchangeSpec) CompareEffect(asked ExchangeSpec) Mismatch {
	if asked.HashHeader != "" && asked.HashHeader != s.HashHeader {
		return Mismatch{"hash-header", asked.HashHeader, cmp.Or(s.HashHeader, "none")}
	}
	if asked.HashProperty != "" && asked.HashProperty != s.HashProperty {
		return Mismatch{"hash-property", asked.HashProperty, cmp.Or(s.HashProperty, "none")}
	}
	asked.Durable, asked.AutoDelete = s.Durable, s.AutoDelete
	asked.Delayed, asked.Dedupe = asked.Delayed || s.Delayed, asked.Dedupe || s.Dedupe
	asked.Alternate = cmp.Or(asked.Alternate, s.Alternate)
	return s.Compare(asked)
}

// Compare finds the first setting in which a declaration differs.
func (s QueueSpec) Compare(asked QueueSpec) Mismatch {
	switch {
	case s.Durable != asked.Durable:
		return Mismatch{"durable", asked.Durable, s.Durable}
	case s.AutoDelete != asked.AutoDelete:
		return Mismatch{"auto_delete", asked.AutoDelete, s.AutoDelete}
	}
	have, given := s.AllOptions(), asked.AllOptions()
	for i, option := range have {
		if given[i].Value != option.Value && !QueueOptions[i].Uncompared {
			return Mismatch{option.Name, orNone(given[i].Value), orNone(option.Value)}
		}
	}
	return Mismatch{}
}

// CompareEffect takes the node's durability, which holds for a queue that has none of its own.
func (s QueueSpec) CompareEffect(asked QueueSpec, byDefault message.Durability) Mismatch {
	if named, _ := asked.Arguments.Table().Get("x-queue-type"); named == "classic" && s.Is(Stream) {
		return Mismatch{"x-queue-type", named, Stream}
	}
	have, merged := s.effect(byDefault), asked.over(s).effect(byDefault)
	if !asked.Durable && *have.Durability == message.Transient {
		merged.Durable = true
	}
	return have.Compare(merged)
}

// over fills the options that s leaves out from another queue.
func (s QueueSpec) over(base QueueSpec) QueueSpec {
	options, fallback := s.AllOptions(), base.AllOptions()
	for i, option := range options {
		if option.Value == nil {
			options[i] = fallback[i]
		}
	}
	merged := ReadQueueSpec(options)
	merged.Durable, merged.AutoDelete = s.Durable, s.AutoDelete || base.AutoDelete
	return merged
}

// effect spells a queue's options in one way, so that queues that behave alike are equal.
func (s QueueSpec) effect(byDefault message.Durability) QueueSpec {
	switch {
	case s.MaxLength == nil && s.MaxBytes == nil, ValueOf(s.Overflow) == DropOldest:
		s.Overflow = new(DropOldest)
	case s.DeadLetter == nil:
		s.Overflow = new(RejectNew)
	}
	if ValueOf(s.DeliveryLimit) < 0 {
		s.DeliveryLimit = nil
	}
	if ValueOf(s.SingleActive) {
		s.Dispatch, s.GroupBy = nil, nil
	}
	s.MaxPriority, s.SingleActive, s.Dedupe = new(ValueOf(s.MaxPriority)), new(ValueOf(s.SingleActive)), new(ValueOf(s.Dedupe))
	s.Dispatch, s.Durability = cmp.Or(s.Dispatch, new(RoundRobin)), cmp.Or(s.Durability, &byDefault)
	return s
}

// Promote makes a classic queue of the topology a quorum queue, for a client that relies on every message being kept.
func (s QueueSpec) Promote() QueueSpec {
	if s.Type == nil && !s.AutoDelete {
		s.Type, s.Promoted = new(Quorum), true
	}
	return s
}

func orNone(value any) any {
	if value == nil {
		return "none"
	}
	return value
}

// anyValue, in a topology's client_arguments, stands for every value.
const AnyValue = "*"
