package routing

import (
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
)

// Arguments is the table that an exchange or a queue was declared with, encoded so that it is immutable and comparable.
// It has no effect: the options of the spec do. It is empty where the table is not known.
type Arguments string

// KeepArguments encodes a table.
func KeepArguments(table props.Table) Arguments { return Arguments(props.AppendTable(nil, table)) }

// Table decodes the arguments.
func (a Arguments) Table() props.Table {
	table, _, _ := props.ReadTable([]byte(a)) // an empty one gives none
	return table
}

// Or gives the table, or if it is not known the options. What the topology expects with any value has none to show.
func (a Arguments) Or(options props.Table, declared bool) props.Table {
	if a == "" {
		return options
	}
	return slices.DeleteFunc(a.Table(), func(field props.Field) bool { return declared && field.Value == AnyValue })
}

// Options gives the arguments with which a client would declare the queue.
func (s QueueSpec) Options() props.Table {
	options := slices.DeleteFunc(s.AllOptions(), func(option props.Field) bool { return option.Value == nil })
	if s.MaxAge != nil {
		return options.Set("x-max-age", spellInterval(*s.MaxAge))
	}
	return options
}

// Options gives the arguments with which a client would declare the exchange.
func (s ExchangeSpec) Options() (options props.Table) {
	if s.Alternate != "" {
		options = options.Set("alternate-exchange", s.Alternate)
	}
	if s.HashHeader != "" {
		options = options.Set("hash-header", s.HashHeader)
	}
	if s.HashProperty != "" {
		options = options.Set("hash-property", s.HashProperty)
	}
	if s.Dedupe {
		options = options.Set("x-dedupe", true)
	}
	if s.Delayed {
		options = options.Set("x-delayed-type", s.Type)
	}
	return options
}

// spellInterval writes a stream's age as RabbitMQ does, in the largest unit up to a day that divides it.
func spellInterval(age time.Duration) string {
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute} {
		if age%unit == 0 {
			return strconv.FormatInt(int64(age/unit), 10) + "Dhm"[i:i+1]
		}
	}
	return strconv.FormatInt(int64(age/time.Second), 10) + "s"
}
