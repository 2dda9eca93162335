package connector

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// recordProperty is a property that travels as a record's header.
type recordProperty struct {
	header string
	value  *string
}

func recordProperties(p *props.Properties) []recordProperty {
	return []recordProperty{
		{"content-type", &p.ContentType}, {"content-encoding", &p.ContentEncoding}, {"message-id", &p.MessageID}, {"correlation-id", &p.CorrelationID},
	}
}

// toRecord gives no record a null key or value: Kafka would spread the first over partitions, and take the second for a deletion.
func (p *pump) toRecord(each *parcel) (record *kgo.Record, echo bool) {
	properties := translate.Decode(&each.Message, each.Headers)
	headers, echo := p.mark(properties.Headers.Set(idHeader, each.id(&p.end)))
	for _, property := range recordProperties(&properties) {
		if *property.value != "" {
			headers = headers.Set(property.header, *property.value)
		}
	}
	record = &kgo.Record{Topic: p.end.Topic, Key: append([]byte{}, each.Message.Key...), Value: each.Message.Body}
	if record.Value == nil {
		record.Value = []byte{}
	}
	for _, field := range headers {
		value, isBytes := field.Value.([]byte)
		if text, isText := field.Value.(string); isText {
			value = []byte(text)
		} else if !isBytes && field.Value != nil {
			value = []byte(translate.Text(field.Value))
		}
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: field.Name, Value: value})
	}
	return record, echo
}

// fromRecord also returns why the message can only be parked, if that is so.
func (p *pump) fromRecord(record *kgo.Record) (m message.Message, echo bool, unfit error) {
	m = message.Message{Exchange: p.end.Staging, Key: translate.Text(record.Key), Body: record.Value}
	unfit = translate.CheckName("the record's key", m.Key)
	properties := translate.Defaults()
	if record.Timestamp.Unix() > 0 { // Kafka writes -1 for none
		properties.Timestamp = record.Timestamp
	}
	for _, header := range record.Headers {
		unfit = cmp.Or(unfit, translate.CheckName("a header's name", header.Key))
		takeHeader(&properties, header)
	}
	properties.Headers, echo = p.mark(properties.Headers)
	tooLarge := translate.Encode(&m, &properties)
	return m, echo, cmp.Or(unfit, tooLarge)
}

func takeHeader(properties *props.Properties, header kgo.RecordHeader) {
	field, text := props.Field{Name: header.Key, Value: header.Value}, string(header.Value)
	if header.Value == nil {
		field.Value = nil
	} else if translate.IsText(text) {
		field.Value = text
		for _, property := range recordProperties(properties) {
			if property.header == header.Key && len(text) <= maxKeyBytes {
				*property.value = text
				return
			}
		}
	}
	switch {
	case field.Name == trailHeader:
		var marks []string
		_ = json.Unmarshal(header.Value, &marks) // at worst the trail is forgotten
		trail := make([]any, len(marks))
		for i, mark := range marks {
			trail[i] = mark
		}
		field.Value = trail
	// These would be orders to the broker, and could have it drop a record or keep it off the disk.
	case field.Name == message.HeaderCC || field.Name == message.HeaderBCC || strings.HasPrefix(field.Name, "x-ferry-"):
		field.Name = "kafka-" + field.Name
	}
	properties.Headers = append(properties.Headers, field)
}
