package routing

import (
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

// QueueOption says how one option of a QueueSpec is named, checked, stored and compared.
type QueueOption struct {
	Name string // of RabbitMQ's argument, which is also its name in the store
	// Field points to the option in a spec. Its type says what a value is: a duration is a number of milliseconds.
	Field       func(*QueueSpec) any
	Least, Most int64    // for an integer; a duration has only a Least
	Choices     []string // for text; nil allows any
	OnStreams   bool     // a stream takes it
	Uncompared  bool     // a declaration may differ in it from the queue, which keeps its own
}

// OverflowNames are RabbitMQ's names for the overflow rules.
var OverflowNames = []string{DropOldest: "drop-head", RejectNew: "reject-publish", RejectAndDeadLetter: "reject-publish-dlx"}

// QueueOptions lists every option. A new one goes at the end.
var QueueOptions = []QueueOption{
	{Name: "x-message-ttl", Field: func(s *QueueSpec) any { return &s.MessageTTL }},
	{Name: "x-max-length", Field: func(s *QueueSpec) any { return &s.MaxLength }, Most: math.MaxInt64},
	{Name: "x-max-length-bytes", Field: func(s *QueueSpec) any { return &s.MaxBytes }, Most: math.MaxInt64, OnStreams: true},
	{Name: "x-overflow", Field: func(s *QueueSpec) any { return &s.Overflow }, Choices: OverflowNames},
	{Name: "x-dead-letter-exchange", Field: func(s *QueueSpec) any { return &s.DeadLetter }},
	{Name: "x-dead-letter-routing-key", Field: func(s *QueueSpec) any { return &s.DeadLetterKey }},
	{Name: "x-expires", Field: func(s *QueueSpec) any { return &s.Expires }, Least: 1},
	{Name: "x-delivery-limit", Field: func(s *QueueSpec) any { return &s.DeliveryLimit }, Least: math.MinInt64, Most: math.MaxInt64},
	{Name: "x-max-priority", Field: func(s *QueueSpec) any { return &s.MaxPriority }, Most: math.MaxUint8},
	{Name: "x-queue-type", Field: func(s *QueueSpec) any { return &s.Type }, Choices: []string{"classic", Quorum, Stream}, OnStreams: true},
	{Name: "x-max-age", Field: func(s *QueueSpec) any { return &s.MaxAge }, OnStreams: true},
	{Name: "x-single-active-consumer", Field: func(s *QueueSpec) any { return &s.SingleActive }},
	{Name: "x-dispatch", Field: func(s *QueueSpec) any { return &s.Dispatch }, Choices: []string{RoundRobin, Random, FirstCome}},
	{Name: "x-group-by", Field: func(s *QueueSpec) any { return &s.GroupBy }},
	{
		Name: "x-durability", Field: func(s *QueueSpec) any { return &s.Durability }, OnStreams: true,
		Choices: []string{string(message.Sync), string(message.Relaxed), string(message.Transient)},
	},
	{Name: "x-dedupe", Field: func(s *QueueSpec) any { return &s.Dedupe }, OnStreams: true},
	{Name: "x-consumer-timeout", Field: func(s *QueueSpec) any { return &s.ConsumerTimeout }, Least: 1, OnStreams: true, Uncompared: true},
}

// FindQueueOption returns nil if there is none of that name.
func FindQueueOption(name string) *QueueOption {
	if at := slices.IndexFunc(QueueOptions, func(o QueueOption) bool { return o.Name == name }); at >= 0 {
		return &QueueOptions[at]
	}
	return nil
}

// get gives the option as an int64, a bool or a string, or nil if it is not set.
func (o *QueueOption) get(s *QueueSpec) any {
	switch field := o.Field(s).(type) {
	case **int64:
		return valueOrNil(*field)
	case **bool:
		return valueOrNil(*field)
	case **string:
		return valueOrNil(*field)
	case **message.Durability:
		return valueOrNil((*string)(*field))
	case **time.Duration:
		if *field != nil {
			return (*field).Milliseconds()
		}
	case **Overflow:
		if *field != nil {
			return OverflowNames[**field]
		}
	}
	return nil
}

func valueOrNil[T any](value *T) any {
	if value == nil {
		return nil
	}
	return *value
}

// Read sets the option from a table such as AllOptions gives.
func (o *QueueOption) Read(s *QueueSpec, t props.Table) {
	switch field := o.Field(s).(type) {
	case **int64:
		*field = props.Given[int64](t, o.Name)
	case **bool:
		*field = props.Given[bool](t, o.Name)
	case **string:
		*field = props.Given[string](t, o.Name)
	case **message.Durability:
		*field = (*message.Durability)(props.Given[string](t, o.Name))
	case **time.Duration:
		*field = t.Millis(o.Name)
	case **Overflow:
		if at := slices.Index(OverflowNames, t.Text(o.Name)); at >= 0 {
			*field = new(Overflow(at))
		}
	}
}

// AllOptions lists every option under its name, with nil for those not set.
func (s QueueSpec) AllOptions() props.Table {
	all := make(props.Table, len(QueueOptions))
	for i := range QueueOptions {
		all[i] = props.Field{Name: QueueOptions[i].Name, Value: QueueOptions[i].get(&s)}
	}
	return all
}

// ReadQueueSpec reads a durable queue from a table with its name and AllOptions.
func ReadQueueSpec(t props.Table) QueueSpec {
	spec := QueueSpec{Name: t.Text("name"), Durable: true, AutoDelete: t.Flag("auto-delete")}
	for i := range QueueOptions {
		QueueOptions[i].Read(&spec, t)
	}
	return spec
}
