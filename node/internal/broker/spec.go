package broker

import (
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology/match"
)

// The types of exchange.
const (
	Direct  = "direct"
	Fanout  = "fanout"
	Topic   = "topic"
	Headers = "headers"
)

// ExchangeSpec describes an exchange.
type ExchangeSpec struct {
	Name       string
	Type       string
	Durable    bool
	AutoDelete bool // deleted once its last binding goes
	Internal   bool // clients may not publish to it
}

// Overflow is what a full queue does with another message.
type Overflow int

// The overflow rules.
const (
	DropOldest Overflow = iota
	RejectNew
)

// QueueSpec describes a queue. A nil option is not set.
type QueueSpec struct {
	Name       string // empty: the broker makes one up
	Durable    bool
	Exclusive  bool // belongs to the declaring client, and goes with it
	AutoDelete bool // deleted once its last consumer goes

	MessageTTL    *time.Duration
	MaxLength     *int64
	MaxBytes      *int64
	Overflow      *Overflow
	DeadLetter    *string // the exchange that takes expired, rejected and dropped messages
	DeadLetterKey *string
}

// QueueInfo is the answer to declaring a queue.
type QueueInfo struct {
	Name      string
	Ready     int
	Consumers int
}

// BindingSpec describes a binding from an exchange to a queue or to another exchange.
type BindingSpec struct {
	Source     string
	Target     string
	ToExchange bool
	Key        string
	Arguments  props.Table     // what a headers exchange matches on
	Where      *match.Selector // only the topology sets it
}

// ConsumerSpec describes a consumer.
type ConsumerSpec struct {
	Queue     string
	Tag       string // not empty, and unique within the session
	AutoAck   bool
	Exclusive bool
	Note      any // if not nil, posted as a Noted event ahead of the first delivery
}

// identity is equal for bindings that are the same, whatever the order of their arguments.
func (s BindingSpec) identity() string {
	arguments := slices.Clone(s.Arguments)
	slices.SortStableFunc(arguments, func(a, b props.Field) int { return strings.Compare(a.Name, b.Name) })
	where := ""
	if s.Where != nil {
		where = s.Where.String()
	}
	return string(props.AppendTable(nil, props.Table{
		{Name: "s", Value: s.Source}, {Name: "t", Value: s.Target}, {Name: "x", Value: s.ToExchange},
		{Name: "k", Value: s.Key}, {Name: "a", Value: arguments}, {Name: "w", Value: where},
	}))
}

func (s ExchangeSpec) difference(asked ExchangeSpec) (name string, got, want any) {
	switch {
	case s.Type != asked.Type:
		return "type", asked.Type, s.Type
	case s.Durable != asked.Durable:
		return "durable", asked.Durable, s.Durable
	case s.AutoDelete != asked.AutoDelete:
		return "auto_delete", asked.AutoDelete, s.AutoDelete
	case s.Internal != asked.Internal:
		return "internal", asked.Internal, s.Internal
	}
	return "", nil, nil
}

// difference names the first setting in which a declaration departs from s.
// With lenient set, options that the declaration leaves out do not count.
func (s QueueSpec) difference(asked QueueSpec, lenient bool) (name string, got, want any) {
	switch {
	case s.Durable != asked.Durable:
		return "durable", asked.Durable, s.Durable
	case s.AutoDelete != asked.AutoDelete:
		return "auto_delete", asked.AutoDelete, s.AutoDelete
	}
	have, given := s.options(), asked.options()
	for i, option := range have {
		if value := given[i].Value; value != option.Value && (value != nil || !lenient) {
			return option.Name, orNone(value), orNone(option.Value)
		}
	}
	return "", nil, nil
}

func orNone(value any) any {
	if value == nil {
		return "none"
	}
	return value
}

// options lists every option under RabbitMQ's name for it, with nil for those not set.
func (s QueueSpec) options() props.Table {
	var ttl, overflow any
	if s.MessageTTL != nil {
		ttl = s.MessageTTL.Milliseconds()
	}
	if s.Overflow != nil {
		overflow = overflowNames[*s.Overflow]
	}
	return props.Table{
		{Name: "x-message-ttl", Value: ttl},
		{Name: "x-max-length", Value: optional(s.MaxLength)},
		{Name: "x-max-length-bytes", Value: optional(s.MaxBytes)},
		{Name: "x-overflow", Value: overflow},
		{Name: "x-dead-letter-exchange", Value: optional(s.DeadLetter)},
		{Name: "x-dead-letter-routing-key", Value: optional(s.DeadLetterKey)},
	}
}

var overflowNames = []string{DropOldest: "drop-head", RejectNew: "reject-publish"}

func optional[T any](value *T) any {
	if value == nil {
		return nil
	}
	return *value
}
