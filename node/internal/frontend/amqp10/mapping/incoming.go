package mapping

import (
	"bytes"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

const (
	// MaxSectionBytes bounds all of a message but its body.
	MaxSectionBytes = 64 << 10
	// maxTranslatedBytes lets an AMQP 0-9-1 consumer have the properties in one frame, with the headers that sites add.
	maxTranslatedBytes = 120 << 10
)

// The headers that hold what properties cannot. The first two are RabbitMQ's.
const (
	headerMessageID   = "x-message-id"
	headerCorrelation = "x-correlation-id"
	headerGroupPlace  = "JMSXGroupSeq"
	// HeaderSender is the container of a client that has asked not to get its own messages.
	HeaderSender = "x-amqp-1.0-sender"

	annotationCC       = "x-cc"
	annotationExchange = "x-exchange"
	annotationKey      = "x-routing-key"
	ownPrefix          = "x-ferry-"
	// encodedType is RabbitMQ's type for a message whose body is still in its sections.
	encodedType = "amqp-1.0"
)

// Incoming translates a client's messages, and reuses its memory from one to the next.
type Incoming struct {
	Now    func() time.Time
	Sender string // if not empty, the value of HeaderSender

	headers  props.Table
	sections []byte
}

// Translate sets all of a message but its address, and says in Persistent whether it is durable.
// Its properties are appended to arena, and its body points into m.
func (in *Incoming) Translate(to *message.Message, m *wire.Message, fields *wire.Properties, arena []byte) (extended []byte, err error) {
	p := props.Properties{Priority: m.Header.Priority}
	if to.Persistent = m.Header.Durable; to.Persistent {
		p.DeliveryMode = props.Persistent
	}
	if m.Header.Expires {
		p.Expiration = strconv.FormatUint(uint64(m.Header.TTLMillis), 10)
	}
	size := len(m.Annotations.Raw) + len(m.Properties.Raw) + len(m.Application.Raw) + len(m.Footer.Raw)
	if size > MaxSectionBytes {
		return arena, wire.Errorf(wire.MessageSizeExceeded, "a message's sections take %d bytes beside its body, and the limit is %d", size, MaxSectionBytes)
	}
	var form bodyForm
	if to.Body, form = unwrap(m); form.code == keptSections && to.Body != nil {
		p.Type = encodedType
	}
	// A priority of 0 is stored as none, which would come back as the default.
	to.HasSections = size > 0 || !form.isPlain() || p.Priority == 0 || in.Sender != ""
	if !to.HasSections {
		extended = p.Append(arena)
		to.Properties = extended[len(arena):]
		return extended, nil
	}

	in.headers, in.sections = in.headers[:0], append(in.sections[:0], byte(form.kind), form.code)
	in.sections = append(append(in.sections, m.Annotations.Raw...), m.Properties.Raw...)
	left := budget(size)
	in.takeProperties(&p, m, fields)
	in.takeApplication(m.Application, &left)
	in.takeAnnotations(m.Annotations.Value, &left)
	if form.parts != nil {
		in.sections = wire.AppendVariable(wire.AppendDescriptor(in.sections, wire.DataSection), wire.Binary8, form.parts)
	}
	if in.sections = append(in.sections, m.Footer.Raw...); in.Sender != "" {
		in.add(HeaderSender, in.Sender)
	}
	in.add(message.HeaderSections, in.sections)
	p.Headers = in.headers
	extended = p.Append(arena)
	clear(in.headers)
	if to.Properties = extended[len(arena):]; len(to.Properties)-len(in.sections) > maxTranslatedBytes {
		return arena, wire.Errorf(wire.MessageSizeExceeded, "as headers, a message's sections come to over %d bytes", maxTranslatedBytes)
	}
	return extended, nil
}

func (in *Incoming) add(name string, value any) {
	in.headers = append(in.headers, props.Field{Name: name, Value: value})
}

func (in *Incoming) takeProperties(p *props.Properties, m *wire.Message, fields *wire.Properties) {
	p.MessageID, p.CorrelationID = in.takeID(headerMessageID, fields[wire.MessageID]), in.takeID(headerCorrelation, fields[wire.CorrelationID])
	p.ContentType, p.ContentEncoding = short(fields[wire.ContentType].Text()), short(fields[wire.ContentEncoding].Text())
	p.UserID, p.ReplyTo = string(fields[wire.UserID].Data), replyTo(m, fields[wire.ReplyTo])
	if subject := short(fields[wire.Subject].Text()); subject != "" {
		p.Type = subject
	}
	if millis, _ := fields[wire.CreationTime].Integer(); millis != 0 {
		p.Timestamp = time.UnixMilli(millis)
	}
	if group := fields[wire.GroupID].Text(); len(group) > 0 {
		p.AppID = short(group)
		in.add(message.HeaderGroup, string(group))
		if place, ok := fields[wire.GroupSequence].Integer(); ok {
			in.add(headerGroupPlace, place)
		}
	}
}

func (in *Incoming) takeID(header string, id wire.Value) string {
	text := idText(id)
	if short(text) != text {
		in.add(header, text)
	}
	return short(text)
}

// takeApplication keeps the section as it is, unless it has Ferry's own headers. A consumer that passed
// those on would have its message delayed again or taken for a resend, and must not believe a forged origin.
func (in *Incoming) takeApplication(section wire.Section, left *budget) {
	instructs := false
	for key, value := range section.Value.Pairs() {
		instructs = instructs || isOwn(key)
		// CC is likely to be a line of an email here, and not a list of routing keys.
		if name := short(key.Text()); name != "" && name != message.HeaderSections && name != message.HeaderCC && name != message.HeaderBCC {
			in.add(name, left.header(value, 0))
		}
	}
	if !instructs {
		in.sections = append(in.sections, section.Raw...)
		return
	}
	kept := wire.BeginMap(in.sections, wire.ApplicationProperties)
	for key, value := range section.Value.Pairs() {
		if !isOwn(key) {
			kept.Value(key)
			kept.Value(value)
		}
	}
	in.sections = kept.End()
}

func isOwn(key wire.Value) bool { return bytes.HasPrefix(key.Text(), []byte(ownPrefix)) }

func (in *Incoming) takeAnnotations(annotations wire.Value, left *budget) {
	var delayMillis int64
	for key, value := range annotations.Pairs() {
		name := key.Text()
		switch string(name) {
		case annotationCC:
			in.add(message.HeaderCC, left.header(value, 0))
			continue
		case destinationType, replyType, "x-opt-jms-msg-type", annotationExchange, annotationKey, message.HeaderSections: // of no use to other protocols
			continue
		case "x-opt-delivery-delay":
			delayMillis, _ = value.Integer()
		case "x-opt-delivery-time":
			if due, _ := value.Integer(); due > 0 {
				delayMillis = due - in.Now().UnixMilli()
			}
		}
		if name := short(name); len(name) > 2 && name[:2] == "x-" {
			in.add(name, left.header(value, 0))
		}
	}
	if delayMillis > 0 {
		in.add(message.HeaderDelay, delayMillis)
	}
}
