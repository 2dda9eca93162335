package connector

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

const (
	// trailHeader lists the shovels that have copied a message out of an exchange.
	trailHeader = "x-ferry-shovels"
	maxTrail    = 32
	// userHeader keeps a user_id that the outside broker would refuse, for not being the shovel's own.
	userHeader = "x-ferry-user-id"

	copiesHeader     = "CC"
	keptCopiesHeader = "x-ferry-cc"

	// headerFrameBytes is what a header frame holds beside the properties.
	headerFrameBytes = 20
	maxKeyBytes      = 255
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

// arrival is a delivery from outside, as it is to be stored.
type arrival struct {
	message     message.Message
	echo        bool
	landmark    landmark
	hasLandmark bool
}

func (p *pump) fromOutside(d *amqp.Delivery) (a arrival, err error) {
	a.message = message.Message{Exchange: p.end.Staging, Key: d.RoutingKey, Seen: d.Redelivered}
	if a.message.Properties, a.message.Body, err = splitContent(d.Body); err != nil {
		return a, err
	}
	// Properties that cannot be decoded stay as they are. The stand-in refuses them, and the message is parked.
	if properties, invalid := props.Decode(a.message.Properties); invalid == nil {
		a.landmark, a.hasLandmark = landmarkOf(&properties, a.message.Body)
		properties.Headers, a.echo = p.mark(properties.Headers)
		a.message.Properties, a.message.Persistent = properties.Append(nil), properties.DeliveryMode == props.Persistent
	}
	return a, nil
}

// toOutside fails for a message that AMQP cannot carry in frames of the agreed size, which is 0 if there is no limit.
func (p *pump) toOutside(event broker.Event, user string, frameBytes int) (publishing amqp.Publishing, echo bool, err error) {
	s, err := props.Decode(props.AppendWithHeaders(nil, event.Message.Properties, event.Headers))
	if err != nil {
		return publishing, false, err
	}
	if s.UserID != "" && s.UserID != user {
		s.Headers, s.UserID = s.Headers.Set(userHeader, s.UserID), ""
	}
	s.ReplyTo = message.AskersReplyTo(&s) // a site means nothing to another broker
	// A queue is reached through the default exchange, where CC would name further queues.
	if keys, ok := s.Headers.Get(copiesHeader); ok && p.end.Queue != "" {
		s.Headers = slices.DeleteFunc(s.Headers.Set(keptCopiesHeader, keys), func(f props.Field) bool { return f.Name == copiesHeader })
	}
	s.Headers, echo = p.mark(s.Headers)
	if key := event.Message.Key; p.end.Queue == "" && len(key) > maxKeyBytes {
		err = fmt.Errorf("its routing key has %d bytes, and AMQP allows %d", len(key), maxKeyBytes)
	} else if size := len(s.Append(nil)) + headerFrameBytes; frameBytes > 0 && size > frameBytes {
		err = fmt.Errorf("its properties and headers need a frame of %d bytes, and the most is %d", size, frameBytes)
	}
	return publishingOf(&s, event.Message.Body), echo, err
}

func publishingOf(s *props.Properties, body []byte) amqp.Publishing {
	return amqp.Publishing{
		Headers: libraryValue(s.Headers).(amqp.Table), ContentType: s.ContentType, ContentEncoding: s.ContentEncoding,
		DeliveryMode: s.DeliveryMode, Priority: s.Priority, CorrelationId: s.CorrelationID, ReplyTo: s.ReplyTo, Expiration: s.Expiration,
		MessageId: s.MessageID, Timestamp: s.Timestamp, Type: s.Type, UserId: s.UserID, AppId: s.AppID, Body: body,
	}
}

// libraryValue converts a header's value. Both sides give the other types the same Go type.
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
		converted := make([]any, len(v))
		for i, element := range v {
			converted[i] = libraryValue(element)
		}
		return converted
	case props.Decimal:
		return amqp.Decimal(v)
	}
	return value
}
