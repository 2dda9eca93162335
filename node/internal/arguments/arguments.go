// Package arguments reads RabbitMQ's optional arguments of queues, exchanges and consumers, for every front end.
// An argument that it does not know is the application's own, and is kept without effect.
package arguments

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology/match"
)

// maxTTL is ten years, as in RabbitMQ.
const maxTTL = 10 * 365 * 24 * time.Hour

// Queue sets the options of a queue whose name and flags are set already.
func Queue(spec *routing.QueueSpec, arguments props.Table) error {
	spec.Arguments = routing.KeepArguments(arguments)
	queueType, _ := arguments.Get("x-queue-type")
	for _, argument := range arguments {
		err := applyQueueArgument(spec, argument)
		if err == nil {
			err = checkForType(queueType, argument.Name)
		}
		if err != nil {
			return invalidArgument("queue", spec.Name, argument, err)
		}
	}
	if spec.Type == nil {
		return nil
	}
	for _, flaw := range []struct {
		name    string
		present bool
	}{{"auto-delete", spec.AutoDelete}, {"exclusive-owner", spec.Exclusive}, {"non-durable", !spec.Durable}, {"server-named", spec.Name == ""}} {
		if flaw.present {
			return refuse("invalid property '%s' for %s queue '%s'", flaw.name, *spec.Type, spec.Name)
		}
	}
	return nil
}

func checkForType(queueType any, name string) error {
	switch option := routing.FindQueueOption(name); {
	case queueType != routing.Stream && name == "x-max-age":
		return errors.New("only a stream takes it")
	case queueType == routing.Stream && (option != nil && !option.OnStreams || name == "x-queue-mode" || strings.HasPrefix(name, "x-subscription-")):
		return errors.New("a stream does not take it")
	}
	return nil
}

func applyQueueArgument(spec *routing.QueueSpec, argument props.Field) (err error) {
	switch value := argument.Value; argument.Name {
	case "x-max-age": // it is stored as milliseconds, but spelt as an interval
		spec.MaxAge, err = interval(value)
	case "x-subscription-exchange":
		spec.SubscriptionExchange, err = shortText(value)
	case "x-subscription-topic":
		spec.SubscriptionTopic, err = shortText(value)
	case "x-queue-mode": // every queue is stored alike
		_, err = oneOf(value, "default", "lazy")
	default:
		if option := routing.FindQueueOption(argument.Name); option != nil {
			err = applyOption(spec, option, value)
		}
	}
	if spec.Is("classic") {
		spec.Type = nil
	}
	return err
}

func applyOption(spec *routing.QueueSpec, option *routing.QueueOption, value any) (err error) {
	switch field := option.Field(spec).(type) {
	case **time.Duration:
		*field, err = milliseconds(value, option.Least)
	case **int64:
		*field, err = integer(value, option.Least, option.Most)
	case **bool:
		*field, err = boolean(value)
	default:
		if option.Choices != nil {
			_, err = oneOf(value, option.Choices...)
		} else {
			_, err = shortText(value)
		}
		option.Read(spec, props.Table{{Name: option.Name, Value: value}})
	}
	return err
}

// delayedType is the exchange type of RabbitMQ's delayed-message plugin. The real type is in an argument.
const delayedType = "x-delayed-message"

// Exchange sets the options of an exchange whose type is set already.
func Exchange(spec *routing.ExchangeSpec, arguments props.Table) error {
	spec.Arguments = routing.KeepArguments(arguments)
	if spec.Delayed = spec.Type == delayedType; spec.Delayed {
		value, _ := arguments.Get("x-delayed-type")
		name, err := oneOf(value, match.ExchangeTypes()...)
		if err != nil {
			return invalidArgument("exchange", spec.Name, props.Field{Name: "x-delayed-type"}, err)
		}
		spec.Type = *name
	}
	for _, argument := range arguments {
		var err error
		switch {
		case argument.Name == "alternate-exchange":
			_, err = shortText(argument.Value)
			spec.Alternate, _ = argument.Value.(string)
		case argument.Name == "x-dedupe":
			_, err = boolean(argument.Value)
			spec.Dedupe = argument.Value == true
		case spec.Type != routing.ConsistentHash:
		case argument.Name == "hash-header":
			_, err = shortText(argument.Value)
			spec.HashHeader, _ = argument.Value.(string)
		case argument.Name == "hash-property":
			_, err = oneOf(argument.Value, match.HashProperties()...)
			spec.HashProperty, _ = argument.Value.(string)
		}
		if err != nil {
			return invalidArgument("exchange", spec.Name, argument, err)
		}
	}
	if spec.HashHeader != "" && spec.HashProperty != "" {
		return refuse("invalid args for exchange '%s': hash-header and hash-property are mutually exclusive", spec.Name)
	}
	return nil
}

// Consumer sets the options of a consumer.
func Consumer(spec *broker.ConsumerSpec, arguments props.Table) error {
	if len(arguments) > 0 {
		spec.Arguments = routing.KeepArguments(slices.Concat(spec.Arguments.Table(), arguments))
	}
	for _, argument := range arguments {
		var err error
		switch value := argument.Value; argument.Name {
		case "x-priority":
			_, err = integer(value, math.MinInt64, math.MaxInt64)
			spec.Priority, _ = props.Integer(value)
		case "x-selector":
			text, _ := value.(string)
			spec.Selector, err = match.ParseSelector(text)
		case "x-stream-offset":
			spec.Start, err = streamStart(value)
		case "x-stream-filter":
			spec.Filter.Values, err = filterValues(value)
		case "x-stream-match-unfiltered":
			_, err = boolean(value)
			spec.Filter.Unfiltered = value == true
		case "x-consumer-timeout":
			spec.Timeout, err = milliseconds(value, 1)
		}
		if err != nil {
			return invalidArgument("a consumer of queue", spec.Queue, argument, err)
		}
	}
	return nil
}

func streamStart(value any) (*queue.Start, error) {
	if offset, ok := props.Integer(value); ok && offset >= 0 {
		return &queue.Start{Offset: &offset}, nil
	}
	if at, ok := value.(time.Time); ok {
		return &queue.Start{Time: &at}, nil
	}
	if ago, err := interval(value); err == nil {
		return &queue.Start{Ago: ago}, nil
	}
	switch value {
	case "first":
		return &queue.Start{Offset: new(int64)}, nil
	case "last":
		return &queue.Start{Last: true}, nil
	case "next":
		return &queue.Start{}, nil
	}
	return nil, errors.New("expected first, last, next, an offset, a timestamp, or an interval such as 1h")
}

// filterValues reads one string or an array of them, and sorts them.
func filterValues(value any) (values []string, err error) {
	items, isArray := value.([]any)
	if !isArray {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok {
			return nil, fmt.Errorf("expected a string or an array of strings, got the %T '%v'", item, item)
		}
		values = append(values, text)
	}
	slices.Sort(values)
	return values, nil
}

func refuse(format string, args ...any) error {
	return &errs.Error{Kind: errs.PreconditionFailed, Text: fmt.Sprintf(format, args...)}
}

func invalidArgument(kind, name string, argument props.Field, cause error) error {
	return refuse("invalid arg '%s' for %s '%s': %v", argument.Name, kind, name, cause)
}

func integer(value any, least, most int64) (*int64, error) {
	number, ok := props.Integer(value)
	if !ok || number < least || number > most {
		return nil, fmt.Errorf("expected an integer from %d to %d, got the %T '%v'", least, most, value, value)
	}
	return &number, nil
}

func milliseconds(value any, least int64) (*time.Duration, error) {
	count, err := integer(value, least, maxTTL.Milliseconds())
	if err != nil {
		return nil, err
	}
	return new(time.Duration(*count) * time.Millisecond), nil
}

var intervalUnits = map[byte]time.Duration{
	'Y': 365 * 24 * time.Hour, 'M': 30 * 24 * time.Hour, 'D': 24 * time.Hour, 'h': time.Hour, 'm': time.Minute, 's': time.Second,
}

// interval reads RabbitMQ's spelling of a stream's age, such as 7D.
func interval(value any) (*time.Duration, error) {
	if text, _ := value.(string); text != "" {
		unit := intervalUnits[text[len(text)-1]]
		if count, err := strconv.ParseInt(text[:len(text)-1], 10, 64); err == nil && unit != 0 && count > 0 && count <= int64(10*maxTTL/unit) {
			return new(time.Duration(count) * unit), nil
		}
	}
	return nil, fmt.Errorf("expected a number and one of Y, M, D, h, m and s, up to 100Y, got '%v'", value)
}

func boolean(value any) (*bool, error) {
	set, ok := value.(bool)
	if !ok {
		return nil, fmt.Errorf("expected a boolean, got the %T '%v'", value, value)
	}
	return &set, nil
}

func shortText(value any) (*string, error) {
	text, ok := value.(string)
	if !ok || len(text) > math.MaxUint8 {
		return nil, fmt.Errorf("expected a string of at most %d bytes", math.MaxUint8)
	}
	return &text, nil
}

func oneOf(value any, choices ...string) (*string, error) {
	text, _ := value.(string)
	if !slices.Contains(choices, text) {
		return nil, fmt.Errorf("expected one of %s, got '%v'", strings.Join(choices, ", "), value)
	}
	return &text, nil
}
