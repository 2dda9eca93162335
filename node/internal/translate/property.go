package translate

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

// maxPropertyBytes keeps a message's properties within one AMQP frame of the usual size.
const maxPropertyBytes = 64 << 10

// Property is one row of the table.
type Property struct {
	STOMP, HTTP string // its names
	// Get gives a string, an int64 or a bool, or nil if the message has no such property.
	Get func(p *props.Properties) any
	// Set takes the value as text.
	Set func(p *props.Properties, text string) error
}

// Properties lists every property but the headers.
var Properties = []Property{
	short("content-type", "content_type", func(p *props.Properties) *string { return &p.ContentType }),
	short("content-encoding", "content_encoding", func(p *props.Properties) *string { return &p.ContentEncoding }),
	short("reply-to", "reply_to", func(p *props.Properties) *string { return &p.ReplyTo }),
	short("amqp-message-id", "message_id", func(p *props.Properties) *string { return &p.MessageID }),
	short("type", "type", func(p *props.Properties) *string { return &p.Type }),
	short("user-id", "user_id", func(p *props.Properties) *string { return &p.UserID }),
	short("app-id", "app_id", func(p *props.Properties) *string { return &p.AppID }),
	{
		"correlation-id", "correlation_id",
		func(p *props.Properties) any {
			return when(p.CorrelationID != "" && IsText(p.CorrelationID), p.CorrelationID)
		},
		setCorrelation,
	},
	{
		"correlation-id-base64", "correlation_id_base64",
		func(p *props.Properties) any { return when(!IsText(p.CorrelationID), ToJSON(p.CorrelationID)) },
		func(p *props.Properties, text string) error {
			decoded, err := base64.StdEncoding.DecodeString(text)
			if err != nil {
				return err
			}
			return setCorrelation(p, string(decoded))
		},
	},
	{
		"persistent", "persistent",
		func(p *props.Properties) any { return p.DeliveryMode == props.Persistent },
		func(p *props.Properties, text string) error {
			persistent, err := Boolean(text)
			if p.DeliveryMode = 1; persistent {
				p.DeliveryMode = props.Persistent
			}
			return err
		},
	},
	{
		"priority", "priority",
		func(p *props.Properties) any { return when(p.Priority != 0, int64(p.Priority)) },
		func(p *props.Properties, text string) error {
			priority, err := Whole(text, 0, 255)
			p.Priority = uint8(priority)
			return err
		},
	},
	{
		"expiration", "expiration",
		func(p *props.Properties) any {
			milliseconds, err := strconv.ParseInt(p.Expiration, 10, 64)
			return when(err == nil, milliseconds)
		},
		func(p *props.Properties, text string) error {
			milliseconds, err := Whole(text, 0, (10 * 365 * 24 * time.Hour).Milliseconds())
			p.Expiration = strconv.FormatInt(milliseconds, 10)
			return err
		},
	},
	{
		"timestamp", "timestamp",
		func(p *props.Properties) any { return when(!p.Timestamp.IsZero(), p.Timestamp.Unix()) },
		func(p *props.Properties, text string) error {
			seconds, err := Whole(text, 0, 1<<62)
			p.Timestamp = time.Unix(seconds, 0)
			return err
		},
	},
}

func short(stomp, http string, field func(*props.Properties) *string) Property {
	return Property{
		stomp, http,
		func(p *props.Properties) any { return when(*field(p) != "", *field(p)) },
		func(p *props.Properties, text string) error {
			*field(p) = text
			return CheckName("it", text)
		},
	}
}

func setCorrelation(p *props.Properties, id string) error {
	p.CorrelationID = id
	return CheckName("it", id)
}

func when(present bool, value any) any {
	if present {
		return value
	}
	return nil
}

// Boolean reads true or false, as any language prints them.
func Boolean(text string) (bool, error) {
	set, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("expected true or false, got %.40q", text)
	}
	return set, nil
}

// Whole reads a whole number within limits.
func Whole(text string, least, most int64) (int64, error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < least || number > most {
		return 0, fmt.Errorf("expected a whole number from %d to %d, got %.40q", least, most, text)
	}
	return number, nil
}

// Defaults is the properties of a message that says nothing. It is persistent, so that an answer means on disk.
func Defaults() props.Properties { return props.Properties{DeliveryMode: props.Persistent} }

// Encode gives a message its properties.
func Encode(message *message.Message, p *props.Properties) error {
	message.Properties, message.Persistent = p.Append(nil), p.DeliveryMode == props.Persistent
	if len(message.Properties) > maxPropertyBytes {
		return fmt.Errorf("the headers and properties take %d bytes, and the limit is %d", len(message.Properties), maxPropertyBytes)
	}
	return nil
}

// Decode reads the properties of a stored message, with the headers that the broker adds for its consumer.
func Decode(message *message.Message, added []byte) props.Properties {
	encoded := message.Properties
	if len(added) > 0 {
		encoded = props.AppendWithHeaders(nil, encoded, added)
	}
	decoded, _ := props.Decode(encoded) // checked when it was routed
	return decoded
}
