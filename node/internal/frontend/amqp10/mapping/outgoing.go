package mapping

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// Delivery is a stored message, and what its queue says of it.
type Delivery struct {
	Message     *message.Message
	Headers     []byte // encoded fields that the broker adds
	Redelivered bool
	Failures    uint32
}

// Encoded is a message in up to three parts, so that its body need not be copied.
type Encoded [3][]byte

// Size is the length of all the parts.
func (e *Encoded) Size() int { return len(e[0]) + len(e[1]) + len(e[2]) }

// Encode makes a message for a consumer. Its first part is appended to dst.
func Encode(dst []byte, d Delivery) Encoded {
	stored := d.Message
	var original wire.Message
	if len(stored.Sections) < 2 || original.Parse(stored.Sections[2:]) != nil {
		return translated(dst, d)
	}
	summary, _ := props.Scan(stored.Properties) // checked when it was routed
	dst = appendHeaderSection(dst, d, summary.Persistent, summary.Priority, string(summary.Expiration))
	var stamps props.Table
	if summary.Instructed || len(d.Headers) > 0 || props.HasHeader(stored.Properties, "x-death") {
		stamps = slices.DeleteFunc(translate.Decode(stored, d.Headers).Headers, func(f props.Field) bool { return !isStamp(f.Name) })
	}
	dst = appendAnnotations(dst, stored, distinct(stamps), original.Annotations.Value)
	if fields := original.Fields(); replyTo(&original, fields[wire.ReplyTo]) == string(summary.ReplyTo) {
		dst = append(dst, original.Properties.Raw...)
	} else {
		fields[wire.ReplyTo] = replyValue(string(summary.ReplyTo))
		dst = fields.Append(dst)
	}
	dst = append(dst, original.Application.Raw...)
	form := bodyForm{wire.Descriptor(stored.Sections[0]), stored.Sections[1], original.Body.Value.Data}
	return form.wrap(dst, stored.Body, original.Footer.Raw)
}

// isStamp reports whether a header may have been set on the way, so that the original sections do not have its latest value.
func isStamp(name string) bool {
	return name == "x-stream-offset" || name == "x-death" ||
		strings.HasPrefix(name, ownPrefix) || strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

func appendHeaderSection(dst []byte, d Delivery, durable bool, priority uint8, expiration string) []byte {
	h := wire.Header{Durable: durable, Priority: priority, FirstAcquirer: !d.Redelivered, DeliveryCount: d.Failures}
	if expiration != "" {
		millis, err := strconv.ParseUint(expiration, 10, 64)
		h.Expires, h.TTLMillis = err == nil, uint32(min(millis, math.MaxUint32))
	}
	return h.Append(dst)
}

// appendAnnotations says where a message was published, as RabbitMQ does, and then gives the broker's headers and the sender's own annotations.
func appendAnnotations(dst []byte, stored *message.Message, headers props.Table, original wire.Value) []byte {
	const exchange, key = annotationExchange, annotationKey
	b := wire.BeginMap(dst, wire.MessageAnnotations)
	b.Symbol(exchange)
	b.String(strings.ToValidUTF8(stored.Exchange, "?"))
	b.Symbol(key)
	b.String(strings.ToValidUTF8(stored.Key, "?"))
	for _, header := range headers {
		if header.Name != exchange && header.Name != key {
			b.Symbol(header.Name)
			b.Add(appendHeader(b.Bytes, header.Value))
		}
	}
	for name, value := range original.Pairs() {
		text := name.Text()
		replaced := string(text) == exchange || string(text) == key || isOwn(name)
		if !replaced && !slices.ContainsFunc(headers, func(f props.Field) bool { return f.Name == string(text) }) {
			b.Value(name)
			b.Value(value)
		}
	}
	return b.End()
}

func replyValue(stored string) wire.Value {
	if stored == "" {
		return wire.Value{}
	}
	return textValue(wire.String8, replyAddress(stored))
}

// translated encodes a message that has no sections of its own.
func translated(dst []byte, d Delivery) Encoded {
	stored := d.Message
	p := translate.Decode(stored, d.Headers)
	if p.Priority == 0 {
		p.Priority = wire.DefaultPriority
	}
	dst = appendHeaderSection(dst, d, p.DeliveryMode == props.Persistent, p.Priority, p.Expiration)
	form := plainForm()
	if p.Type == encodedType && len(stored.Body) > 0 && isBodySections(stored.Body) {
		p.Type, form.code = "", keptSections
	}
	var annotations, application props.Table
	if p.Type != "" {
		annotations = props.Table{{Name: "x-basic-type", Value: p.Type}} // where RabbitMQ puts it
	}
	for _, header := range p.Headers {
		switch header.Name {
		case "x-delivery-count", headerMessageID, headerCorrelation, message.HeaderGroup, headerGroupPlace: // these have fields
		case message.HeaderCC:
			annotations = append(annotations, props.Field{Name: annotationCC, Value: header.Value})
		default:
			if strings.HasPrefix(header.Name, "x-") {
				annotations = append(annotations, header)
			} else {
				application = append(application, header)
			}
		}
	}
	dst = appendAnnotations(dst, stored, distinct(annotations), wire.Value{})
	dst = appendApplication(appendProperties(dst, &p), distinct(application))
	return form.wrap(dst, stored.Body, nil)
}

func appendProperties(dst []byte, p *props.Properties) []byte {
	either := func(header, property string) string {
		if text, _ := p.Field(header).(string); text != "" {
			return text
		}
		return property
	}
	fields := wire.Properties{
		wire.MessageID:       idValue(either(headerMessageID, p.MessageID)),
		wire.Subject:         textValue(wire.String8, p.Type),
		wire.ReplyTo:         replyValue(p.ReplyTo),
		wire.CorrelationID:   idValue(either(headerCorrelation, p.CorrelationID)),
		wire.ContentType:     textValue(wire.Symbol8, p.ContentType),
		wire.ContentEncoding: textValue(wire.Symbol8, p.ContentEncoding),
		wire.GroupID:         textValue(wire.String8, either(message.HeaderGroup, p.AppID)),
	}
	if p.UserID != "" {
		fields[wire.UserID] = wire.Value{Code: wire.Binary8, Data: []byte(p.UserID)}
	}
	if !p.Timestamp.IsZero() {
		fields[wire.CreationTime] = wire.Value{Code: wire.Timestamp, Data: be.AppendUint64(nil, uint64(p.Timestamp.UnixMilli()))}
	}
	if place, ok := p.Field(headerGroupPlace).(int64); ok {
		fields[wire.GroupSequence] = wire.Value{Code: wire.Uint32, Data: be.AppendUint32(nil, uint32(place))}
	}
	if !slices.ContainsFunc(fields[:], func(v wire.Value) bool { return !v.IsNull() }) {
		return dst
	}
	return fields.Append(dst)
}

// appendApplication spells arrays and tables as JSON, because this section may hold only simple values.
func appendApplication(dst []byte, headers props.Table) []byte {
	if len(headers) == 0 {
		return dst
	}
	b := wire.BeginMap(dst, wire.ApplicationProperties)
	for _, header := range headers {
		switch b.String(header.Name); header.Value.(type) {
		case []any, props.Table:
			b.String(translate.Text(header.Value))
		default:
			b.Add(appendHeader(b.Bytes, header.Value))
		}
	}
	return b.End()
}
