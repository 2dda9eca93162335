package wire

import "encoding/binary"

// MaxPropertyBytes bounds the properties of one packet, so that they fit the frame in which AMQP clients get them.
const MaxPropertyBytes = 96 << 10

// Property is the identifier of a property of MQTT 5.
type Property byte

// The properties.
const (
	PayloadFormat        Property = 0x01
	MessageExpiry        Property = 0x02
	ContentType          Property = 0x03
	ResponseTopic        Property = 0x08
	CorrelationData      Property = 0x09
	SubscriptionID       Property = 0x0B
	SessionExpiry        Property = 0x11
	AssignedClientID     Property = 0x12
	ServerKeepAlive      Property = 0x13
	AuthenticationMethod Property = 0x15
	AuthenticationData   Property = 0x16
	RequestProblemInfo   Property = 0x17
	WillDelay            Property = 0x18
	RequestResponseInfo  Property = 0x19
	ServerReference      Property = 0x1C
	ReasonString         Property = 0x1F
	ReceiveMaximum       Property = 0x21
	TopicAliasMaximum    Property = 0x22
	TopicAlias           Property = 0x23
	UserProperty         Property = 0x26
	MaximumPacketSize    Property = 0x27
)

// propertySet has a bit for each identifier.
type propertySet uint64

// What a client may put in each packet.
const (
	inAny        propertySet = 1 << UserProperty
	inMessage                = inAny | 1<<PayloadFormat | 1<<MessageExpiry | 1<<ContentType | 1<<ResponseTopic | 1<<CorrelationData
	inPublish                = inMessage | 1<<TopicAlias | 1<<SubscriptionID
	inWill                   = inMessage | 1<<WillDelay
	inAck                    = inAny | 1<<ReasonString
	inSubscribe              = inAny | 1<<SubscriptionID
	inDisconnect             = inAck | 1<<SessionExpiry | 1<<ServerReference
	inConnect                = inAny | 1<<SessionExpiry | 1<<AuthenticationMethod | 1<<AuthenticationData | 1<<RequestProblemInfo |
		1<<RequestResponseInfo | 1<<ReceiveMaximum | 1<<TopicAliasMaximum | 1<<MaximumPacketSize
)

// Pair is a user property.
type Pair struct{ Name, Value string }

// Properties holds those of any packet. One is present if it is not zero, or is marked.
type Properties struct {
	marked propertySet

	PayloadFormat     byte
	ProblemInfo       byte
	TopicAlias        uint16
	TopicAliasMaximum uint16
	ReceiveMaximum    uint16
	ServerKeepAlive   uint16
	MessageExpiry     uint32 // in seconds, as are the next two
	SessionExpiry     uint32
	WillDelay         uint32
	MaximumPacketSize uint32
	ContentType       string
	ResponseTopic     string
	AssignedClientID  string
	ReasonString      string
	CorrelationData   []byte
	SubscriptionIDs   []int
	User              []Pair
}

// Has reports whether a decoded packet had the property, or Mark was called for it.
func (p *Properties) Has(id Property) bool { return p.marked&(1<<id) != 0 }

// Mark makes a property present even with its zero value.
func (p *Properties) Mark(id Property) { p.marked |= 1 << id }

// Empty reports whether a decoded packet had no properties, or only a topic alias.
func (p *Properties) Empty() bool { return p.marked&^(1<<TopicAlias) == 0 }

func (d *decoder) properties(version Version, allowed propertySet, p *Properties) {
	if version != V5 {
		return
	}
	length := d.varint()
	if length > MaxPropertyBytes && length <= len(d.rest) {
		d.fail(PacketTooLarge, "the properties have %d bytes, and the limit is %d", length, MaxPropertyBytes)
	}
	inner := decoder{rest: d.take(length)}
	for len(inner.rest) > 0 {
		switch id := Property(inner.byte()); {
		case allowed&(1<<id) == 0:
			inner.fail(MalformedPacket, "property 0x%02X does not belong in this packet", byte(id))
		case p.Has(id) && id != UserProperty:
			inner.fail(ProtocolError, "property 0x%02X is given twice", byte(id))
		default:
			if p.Mark(id); !inner.property(id, p) {
				inner.fail(ProtocolError, "property 0x%02X cannot have that value", byte(id))
			}
		}
	}
	if inner.err != nil {
		d.rest, d.err = nil, inner.err
	}
}

func (d *decoder) property(id Property, p *Properties) (valid bool) {
	switch id {
	case PayloadFormat:
		p.PayloadFormat = d.byte()
		return p.PayloadFormat <= 1
	case RequestProblemInfo:
		p.ProblemInfo = d.byte()
		return p.ProblemInfo <= 1
	case RequestResponseInfo:
		return d.byte() <= 1
	case ReceiveMaximum:
		p.ReceiveMaximum = d.uint16()
		return p.ReceiveMaximum > 0
	case MaximumPacketSize:
		p.MaximumPacketSize = d.uint32()
		return p.MaximumPacketSize > 0
	case SubscriptionID:
		p.SubscriptionIDs = []int{d.varint()}
		return p.SubscriptionIDs[0] > 0
	case TopicAlias:
		p.TopicAlias = d.uint16()
	case TopicAliasMaximum:
		p.TopicAliasMaximum = d.uint16()
	case MessageExpiry:
		p.MessageExpiry = d.uint32()
	case SessionExpiry:
		p.SessionExpiry = d.uint32()
	case WillDelay:
		p.WillDelay = d.uint32()
	case ContentType:
		p.ContentType = d.text()
	case ResponseTopic:
		p.ResponseTopic = d.text()
	case ReasonString:
		p.ReasonString = d.text()
	case CorrelationData:
		p.CorrelationData = d.binary()
	case UserProperty:
		p.User = append(p.User, Pair{d.text(), d.text()})
	case AuthenticationData:
		d.binary()
	default:
		d.textBytes()
	}
	return true
}

// append writes the properties that a server may send, behind their length.
func (p *Properties) append(dst []byte, version Version) []byte {
	if version != V5 {
		return dst
	}
	at := len(dst)
	dst = append(dst, 0)
	if p.PayloadFormat != 0 || p.Has(PayloadFormat) {
		dst = append(dst, byte(PayloadFormat), p.PayloadFormat)
	}
	dst = appendShort(dst, TopicAlias, p.TopicAlias)
	dst = appendShort(dst, TopicAliasMaximum, p.TopicAliasMaximum)
	dst = appendShort(dst, ReceiveMaximum, p.ReceiveMaximum)
	dst = appendShort(dst, ServerKeepAlive, p.ServerKeepAlive)
	dst = appendLong(dst, p, MessageExpiry, p.MessageExpiry)
	dst = appendLong(dst, p, SessionExpiry, p.SessionExpiry)
	dst = appendLong(dst, p, MaximumPacketSize, p.MaximumPacketSize)
	dst = appendSized(dst, p, ContentType, p.ContentType)
	dst = appendSized(dst, p, ResponseTopic, p.ResponseTopic)
	dst = appendSized(dst, p, CorrelationData, p.CorrelationData)
	dst = appendSized(dst, p, AssignedClientID, p.AssignedClientID)
	dst = appendSized(dst, p, ReasonString, p.ReasonString)
	for _, id := range p.SubscriptionIDs {
		dst = appendVarint(append(dst, byte(SubscriptionID)), id)
	}
	for _, pair := range p.User {
		dst = appendField(appendField(append(dst, byte(UserProperty)), pair.Name), pair.Value)
	}
	return fillLength(dst, at, 0)
}

func appendShort(dst []byte, id Property, value uint16) []byte {
	if value == 0 {
		return dst
	}
	return binary.BigEndian.AppendUint16(append(dst, byte(id)), value)
}

func appendLong(dst []byte, p *Properties, id Property, value uint32) []byte {
	if value == 0 && !p.Has(id) {
		return dst
	}
	return binary.BigEndian.AppendUint32(append(dst, byte(id)), value)
}

func appendSized[T string | []byte](dst []byte, p *Properties, id Property, value T) []byte {
	if len(value) == 0 && !p.Has(id) {
		return dst
	}
	return appendField(append(dst, byte(id)), value)
}
