package routing

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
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
	Durability   *message.Durability
	Dedupe       *bool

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

// AllOptions lists every option under RabbitMQ's name for it, with nil for those not set.
func (s QueueSpec) AllOptions() props.Table {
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

// ValueOf gives an option, or its zero value if it is not set.
func ValueOf[T any](option *T) (value T) {
	if option != nil {
		value = *option
	}
	return value
}

// ReadQueueSpec reads a durable queue from a table with its name and AllOptions.
func ReadQueueSpec(t props.Table) QueueSpec {
	spec := QueueSpec{
		Name: t.Text("name"), Durable: true, AutoDelete: t.Flag("auto-delete"),
		MaxLength: props.Given[int64](t, "x-max-length"), MaxBytes: props.Given[int64](t, "x-max-length-bytes"),
		DeadLetter: props.Given[string](t, "x-dead-letter-exchange"), DeadLetterKey: props.Given[string](t, "x-dead-letter-routing-key"),
		MessageTTL: t.Millis("x-message-ttl"), Expires: t.Millis("x-expires"), MaxAge: t.Millis("x-max-age"),
		DeliveryLimit: props.Given[int64](t, "x-delivery-limit"), MaxPriority: props.Given[int64](t, "x-max-priority"),
		Type: props.Given[string](t, "x-queue-type"), SingleActive: props.Given[bool](t, "x-single-active-consumer"),
		Dispatch: props.Given[string](t, "x-dispatch"), GroupBy: props.Given[string](t, "x-group-by"),
		Durability: (*message.Durability)(props.Given[string](t, "x-durability")), Dedupe: props.Given[bool](t, "x-dedupe"),
	}
	if at := slices.Index(OverflowNames, t.Text("x-overflow")); at >= 0 {
		spec.Overflow = new(Overflow(at))
	}
	return spec
}

// Declared is what the topology puts in one vhost of this site.
type Declared struct {
	Exchanges []ExchangeSpec
	Queues    []QueueSpec
	Bindings  []BindingSpec
}

var standardExchanges = map[string]string{
	"amq.direct": Direct, "amq.fanout": Fanout, "amq.topic": Topic, "amq.headers": Headers, "amq.match": Headers,
}

// StandardExchanges names the exchanges that every vhost has.
func StandardExchanges() []string { return slices.Sorted(maps.Keys(standardExchanges)) }

// StandardType gives the type of an exchange that every vhost has, or "".
func StandardType(name string) string { return standardExchanges[name] }

// KnownType reports whether there is such a type of exchange.
func KnownType(name string) bool {
	return name == Direct || name == Fanout || name == Topic || name == Headers
}
