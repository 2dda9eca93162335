package outside

import (
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
)

const (
	// trailHeader lists the shovels that have copied a message out of an exchange.
	trailHeader = "x-ferry-shovels"
	maxTrail    = 32
	// userHeader keeps a user_id that the outside broker would refuse, for not being the shovel's own.
	userHeader = "x-ferry-user-id"
)

// mark adds this end to a message's trail, and reports whether the message has been at the target already.
func (p *pump) mark(headers props.Table) (marked props.Table, echo bool) {
	if p.end.Mark == "" {
		return headers, false
	}
	value, _ := headers.Get(trailHeader)
	trail, _ := value.([]any)
	echo = slices.ContainsFunc(trail, func(mark any) bool {
		text, _ := mark.(string)
		return slices.Contains(p.end.Echoes, text)
	})
	return headers.Set(trailHeader, append(trail[max(len(trail)+1-maxTrail, 0):], p.end.Mark)), echo
}

func (p *pump) fromOutside(d *amqp.Delivery) (message broker.Message, echo bool) {
	properties := props.Properties{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageID: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}
	properties.Headers, echo = p.mark(storedValue(d.Headers).(props.Table))
	return broker.Message{
		Exchange: p.end.StandIn, Key: d.RoutingKey, Persistent: d.DeliveryMode == props.Persistent,
		Properties: properties.Append(nil), Body: d.Body, Seen: d.Redelivered,
	}, echo
}

func (p *pump) toOutside(event broker.Event, user string) (publishing amqp.Publishing, echo bool, err error) {
	s, err := props.Decode(props.AppendWithHeaders(nil, event.Message.Properties, event.Headers))
	if err != nil {
		return publishing, false, err
	}
	if s.UserID != "" && s.UserID != user {
		s.Headers, s.UserID = s.Headers.Set(userHeader, s.UserID), ""
	}
	s.ReplyTo = broker.AskersReplyTo(s.ReplyTo) // a site means nothing to another broker
	s.Headers, echo = p.mark(s.Headers)
	return amqp.Publishing{
		Headers: libraryValue(s.Headers).(amqp.Table), ContentType: s.ContentType, ContentEncoding: s.ContentEncoding,
		DeliveryMode: s.DeliveryMode, Priority: s.Priority, CorrelationId: s.CorrelationID, ReplyTo: s.ReplyTo, Expiration: s.Expiration,
		MessageId: s.MessageID, Timestamp: s.Timestamp, Type: s.Type, UserId: s.UserID, AppId: s.AppID, Body: event.Message.Body,
	}, echo, nil
}

// storedValue and libraryValue convert a header's value. Both sides give the other types the same Go type.
func storedValue(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		table := make(props.Table, 0, len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			table = append(table, props.Field{Name: name, Value: storedValue(v[name])})
		}
		return table
	case []any:
		return convertEach(v, storedValue)
	case amqp.Decimal:
		return props.Decimal(v)
	}
	return value
}

func libraryValue(value any) any {
	switch v := value.(type) {
	case props.Table:
		table := make(amqp.Table, len(v))
		// Of two fields with one name, the first counts.
		for _, field := range slices.Backward(v) {
			table[field.Name] = libraryValue(field.Value)
		}
		return table
	case []any:
		return convertEach(v, libraryValue)
	case props.Decimal:
		return amqp.Decimal(v)
	case time.Time:
		return time.Unix(v.Unix(), 0) // as the library reads it, so that a returned copy is equal
	}
	return value
}

func convertEach(values []any, convert func(any) any) []any {
	converted := make([]any, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
