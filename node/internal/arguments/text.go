package arguments

import (
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology/match"
)

// FromText gives a queue argument that came as text its type. It reports false
// for any other name. Text that spells no such value stays text, for Queue to refuse.
func FromText(name, text string) (argument props.Field, known bool) {
	argument = props.Field{Name: name, Value: text}
	option := routing.FindQueueOption(name)
	switch {
	case name == "x-stream-max-segment-size-bytes":
		argument.Value = Number(text)
	case option == nil, name == "x-consumer-timeout": // as a header, that is about the one consumer
		return argument, false
	case name != "x-max-age":
		switch option.Field(&routing.QueueSpec{}).(type) {
		case **int64, **time.Duration:
			argument.Value = Number(text)
		case **bool:
			if set, err := strconv.ParseBool(text); err == nil {
				argument.Value = set
			}
		}
	}
	return argument, true
}

// Number is the integer that text spells, or else the text.
func Number(text string) any {
	if number, err := strconv.ParseInt(text, 10, 64); err == nil {
		return number
	}
	return text
}

// StreamOffset types x-stream-offset, which RabbitMQ's STOMP also spells offset=N and timestamp=SECONDS.
func StreamOffset(text string) props.Field {
	value := Number(strings.TrimPrefix(text, "offset="))
	if digits, ok := strings.CutPrefix(text, "timestamp="); ok {
		if seconds, ok := Number(digits).(int64); ok {
			value = time.Unix(seconds, 0)
		}
	}
	return props.Field{Name: "x-stream-offset", Value: value}
}

// StreamFilter types x-stream-filter, whose values STOMP separates with commas.
func StreamFilter(text string) props.Field {
	var values []any
	for value := range strings.SplitSeq(text, ",") {
		values = append(values, value)
	}
	return props.Field{Name: "x-stream-filter", Value: values}
}

// TextSelector parses the selector of a client whose headers may all be text, so that "15" is more than 10.
func TextSelector(condition string) (*match.Selector, error) {
	const converts = "convert_string_expressions:"
	selector, err := match.ParseSelector(converts + strings.TrimPrefix(condition, converts))
	if err != nil {
		return nil, refuse("invalid selector: %v", err)
	}
	return selector, nil
}
