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
	AutoDelete bool   // deleted once its last binding goes
	Internal   bool   // clients may not publish to it
	Alternate  string // the exchange that takes what matches nothing here
	Delayed    bool   // it honours the x-delay header
	Dedupe     bool   // it drops resends, by message id

	Arguments Arguments
}

// Overflow is what a full queue does with another message.
type Overflow int

// The overflow rules.
const (
	DropOldest Overflow = iota
	RejectNew
	RejectAndDeadLetter
)

// The types of queue, other than the classic one.
const (
	Quorum = "quorum" // stored like a classic queue, but every message is persistent
	Stream = "stream"
)

// The rules for choosing among consumers.
const (
	RoundRobin = "round-robin"
	Random     = "random"
	FirstCome  = "first-come" // the one that has waited longest with room for a message
)

// Durability says when a message is confirmed, and whether it outlasts a restart.
type Durability string

// The durabilities.
const (
	Sync      Durability = "sync"      // confirmed once it is on disk
	Relaxed   Durability = "relaxed"   // confirmed at once, and synced soon
	Transient Durability = "transient" // confirmed at once, and gone after a restart
)

// Known reports whether d is one of the durabilities.
func (d Durability) Known() bool { return d == Sync || d == Relaxed || d == Transient }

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
	Expires       *time.Duration // deleted once unused for this long
	DeliveryLimit *int64         // how often a message may be requeued; negative: without limit
	MaxPriority   *int64

	Type         *string
	MaxAge       *time.Duration // of a stream's messages
	SingleActive *bool
	Dispatch     *string
	GroupBy      *string // the header or property whose value keeps messages with one consumer
	Durability   *Durability
	Dedupe       *bool

	// These make the declaration one of a shared subscription.
	SubscriptionExchange, SubscriptionTopic *string

	Arguments Arguments
	promoted  bool // the topology says classic, and a client has declared it a quorum queue
}

func (s *QueueSpec) is(queueType string) bool { return s.Type != nil && *s.Type == queueType }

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
	Where      *match.Selector // nil: every message
}

// ConsumerSpec describes a consumer.
type ConsumerSpec struct {
	Queue     string
	Tag       string // not empty, and unique within the session
	AutoAck   bool
	Exclusive bool
	Visiting  bool // it will come again, so its leaving deletes no auto-delete queue
	Priority  int64
	Selector  *match.Selector
	MaxBytes  int    // about the largest message that it takes; 0: any
	Start     *Start // for a stream
	Note      any    // if not nil, posted as a Noted event ahead of the first delivery
}

// identity is equal for bindings that are the same, whatever the order of their arguments and the width of their integers.
func (s BindingSpec) identity() string {
	arguments := slices.Clone(s.Arguments)
	slices.SortStableFunc(arguments, func(a, b props.Field) int { return strings.Compare(a.Name, b.Name) })
	for i, argument := range arguments {
		if number, ok := props.Integer(argument.Value); ok {
			arguments[i].Value = number
		}
	}
	where := ""
	if s.Where != nil {
		where = s.Where.String()
	}
	return string(props.AppendTable(nil, props.Table{
		{Name: "s", Value: s.Source}, {Name: "t", Value: s.Target}, {Name: "x", Value: s.ToExchange},
		{Name: "k", Value: s.Key}, {Name: "a", Value: arguments}, {Name: "w", Value: where},
	}))
}

// options lists every option under RabbitMQ's name for it, with nil for those not set.
func (s QueueSpec) options() props.Table {
	var overflow any
	if s.Overflow != nil {
		overflow = OverflowNames[*s.Overflow]
	}
	return props.Table{
		{Name: "x-message-ttl", Value: optionalMillis(s.MessageTTL)},
		{Name: "x-max-length", Value: optional(s.MaxLength)},
		{Name: "x-max-length-bytes", Value: optional(s.MaxBytes)},
		{Name: "x-overflow", Value: overflow},
		{Name: "x-dead-letter-exchange", Value: optional(s.DeadLetter)},
		{Name: "x-dead-letter-routing-key", Value: optional(s.DeadLetterKey)},
		{Name: "x-expires", Value: optionalMillis(s.Expires)},
		{Name: "x-delivery-limit", Value: optional(s.DeliveryLimit)},
		{Name: "x-max-priority", Value: optional(s.MaxPriority)},
		{Name: "x-queue-type", Value: optional(s.Type)},
		{Name: "x-max-age", Value: optionalMillis(s.MaxAge)},
		{Name: "x-single-active-consumer", Value: optional(s.SingleActive)},
		{Name: "x-dispatch", Value: optional(s.Dispatch)},
		{Name: "x-group-by", Value: optional(s.GroupBy)},
		{Name: "x-durability", Value: optional((*string)(s.Durability))},
		{Name: "x-dedupe", Value: optional(s.Dedupe)},
	}
}

// OverflowNames are RabbitMQ's names for the overflow rules.
var OverflowNames = []string{DropOldest: "drop-head", RejectNew: "reject-publish", RejectAndDeadLetter: "reject-publish-dlx"}

func optional[T any](value *T) any {
	if value == nil {
		return nil
	}
	return *value
}

func optionalMillis(value *time.Duration) any {
	if value == nil {
		return nil
	}
	return value.Milliseconds()
}

func valueOf[T any](option *T) (value T) {
	if option != nil {
		value = *option
	}
	return value
}
