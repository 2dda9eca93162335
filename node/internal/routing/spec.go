package routing

import (
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology/match"
)

// The types of exchange.
const (
	Direct         = match.DirectType
	Fanout         = match.FanoutType
	Topic          = match.TopicType
	Headers        = match.HeadersType
	ConsistentHash = match.HashType
	LocalRandom    = match.RandomType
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

	HashHeader, HashProperty string // what a consistent-hash exchange hashes; with neither, the routing key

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

// QueueSpec describes a queue. A nil option is not set. Each has a row in QueueOptions.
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
	Durability   *message.Durability
	Dedupe       *bool

	ConsumerTimeout *time.Duration // how long a delivery may stay unacknowledged

	// These make the declaration one of a shared subscription.
	SubscriptionExchange, SubscriptionTopic *string

	Arguments Arguments
	Promoted  bool // the topology says classic, and a client has declared it a quorum queue
}

// Is reports whether the queue has a type other than classic.
func (s *QueueSpec) Is(queueType string) bool { return s.Type != nil && *s.Type == queueType }

// BindingSpec describes a binding from an exchange to a queue or to another exchange.
type BindingSpec struct {
	Source     string
	Target     string
	ToExchange bool
	Key        string
	Arguments  props.Table     // what a headers exchange matches on
	Where      *match.Selector // nil: every message
}

// Identity is equal for bindings that are the same, whatever the order of their arguments and the width of their integers.
func (s BindingSpec) Identity() string {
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

// ValueOf gives an option, or its zero value if it is not set.
func ValueOf[T any](option *T) (value T) {
	if option != nil {
		value = *option
	}
	return value
}

// Declared is what the topology puts in one vhost of this site.
type Declared struct {
	Exchanges []ExchangeSpec
	Queues    []QueueSpec
	Bindings  []BindingSpec
}
