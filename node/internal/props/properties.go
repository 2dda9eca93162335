package props

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"
)

// The properties, in the order of their flags and of their encoding.
const (
	contentType = iota
	contentEncoding
	headers
	deliveryMode
	priority
	correlationID
	replyTo
	expiration
	messageID
	timestamp
	messageType
	userID
	appID
	clusterID
	propertyCount
)

// Persistent is the DeliveryMode of a message that must survive a restart.
const Persistent = 2

func flag(property int) uint16 { return 0x8000 >> property }

// Properties describes a message. A property with its zero value is absent.
type Properties struct {
	ContentType     string
	ContentEncoding string
	Headers         Table
	DeliveryMode    uint8
	Priority        uint8
	CorrelationID   string
	ReplyTo         string
	Expiration      string
	MessageID       string
	Timestamp       time.Time
	Type            string
	UserID          string
	AppID           string
	ClusterID       string

	// sentZero flags the properties that Decode found present with their zero
	// value, so that Append gives them back.
	sentZero uint16
}

// texts returns the string properties by position; the others are nil.
func (p *Properties) texts() [propertyCount]*string {
	return [propertyCount]*string{
		contentType: &p.ContentType, contentEncoding: &p.ContentEncoding,
		correlationID: &p.CorrelationID, replyTo: &p.ReplyTo, expiration: &p.Expiration,
		messageID: &p.MessageID, messageType: &p.Type, userID: &p.UserID,
		appID: &p.AppID, clusterID: &p.ClusterID,
	}
}

// nonZero returns the flags of the properties that have a value.
func (p *Properties) nonZero() (flags uint16) {
	set := [propertyCount]bool{
		headers: p.Headers != nil, deliveryMode: p.DeliveryMode != 0,
		priority: p.Priority != 0, timestamp: !p.Timestamp.IsZero(),
	}
	for property, text := range p.texts() {
		if set[property] || text != nil && *text != "" {
			flags |= flag(property)
		}
	}
	return flags
}

// split validates encoded properties and points values at those present.
func split(encoded []byte, values *[propertyCount][]byte) (flags uint16, err error) {
	if len(encoded) < 2 {
		return 0, errors.New("the property flags are missing")
	}
	flags, rest := binary.BigEndian.Uint16(encoded), encoded[2:]
	if flags<<propertyCount != 0 {
		return 0, errors.New("a property flag is set that names no property")
	}
	for property := 0; flags<<property != 0; property++ {
		if flags&flag(property) == 0 {
			continue
		}
		switch property {
		case headers:
			if values[property], rest, err = cutLong(rest); err == nil {
				err = checkFields(values[property], 1)
			}
		case deliveryMode, priority:
			values[property], rest, err = cut(rest, 1)
		case timestamp:
			values[property], rest, err = cut(rest, 8)
		default:
			values[property], rest, err = cutShort(rest)
		}
		if err != nil {
			return 0, err
		}
	}
	if len(rest) > 0 {
		return 0, errors.New("there are bytes after the last property")
	}
	return flags, nil
}

// Decode reads property flags and a property list. The result shares no memory
// with encoded.
func Decode(encoded []byte) (Properties, error) {
	var p Properties
	var values [propertyCount][]byte
	flags, err := split(encoded, &values)
	if err != nil {
		return p, err
	}
	for property, text := range p.texts() {
		value := values[property]
		switch {
		case flags&flag(property) == 0:
		case property == headers:
			p.Headers = decodeFields(value)
		case property == deliveryMode:
			p.DeliveryMode = value[0]
		case property == priority:
			p.Priority = value[0]
		case property == timestamp:
			p.Timestamp = decodeTime(value)
		default:
			*text = string(value)
		}
	}
	p.sentZero = flags &^ p.nonZero()
	return p, nil
}

// Append appends the property flags and the property list. Strings are cut at
// 255 bytes.
func (p *Properties) Append(dst []byte) []byte {
	flags := p.nonZero() | p.sentZero
	dst = binary.BigEndian.AppendUint16(dst, flags)
	for property, text := range p.texts() {
		switch {
		case flags&flag(property) == 0:
		case property == headers:
			dst = AppendTable(dst, p.Headers)
		case property == deliveryMode:
			dst = append(dst, p.DeliveryMode)
		case property == priority:
			dst = append(dst, p.Priority)
		case property == timestamp:
			dst = binary.BigEndian.AppendUint64(dst, uint64(p.Timestamp.Unix()))
		default:
			dst = AppendShortString(dst, *text)
		}
	}
	return dst
}

// Summary is what the broker must know of every message it accepts.
type Summary struct {
	Persistent bool
	Priority   uint8
	// Instructed is set if a header may be addressed to the broker: CC, BCC, x-delay or x-ferry-*.
	Instructed bool
	// These point into the scanned bytes, and are nil when absent.
	Expiration, UserID, ReplyTo, MessageID []byte
}

// Scan validates encoded properties, as Decode does, without allocating.
func Scan(encoded []byte) (Summary, error) {
	var values [propertyCount][]byte
	if _, err := split(encoded, &values); err != nil {
		return Summary{}, err
	}
	mode := values[deliveryMode]
	summary := Summary{
		Persistent: len(mode) == 1 && mode[0] == Persistent,
		Expiration: values[expiration], UserID: values[userID], ReplyTo: values[replyTo], MessageID: values[messageID],
	}
	if len(values[priority]) == 1 {
		summary.Priority = values[priority][0]
	}
	for fields := values[headers]; len(fields) > 0 && !summary.Instructed; {
		var name []byte
		name, _, fields, _ = cutField(fields)
		summary.Instructed = string(name) == "CC" || string(name) == "BCC" || string(name) == "x-delay" || bytes.HasPrefix(name, []byte("x-ferry-"))
	}
	return summary, nil
}

// HasReplyTo looks only at the flags of encoded properties.
func HasReplyTo(encoded []byte) bool {
	return len(encoded) >= 2 && binary.BigEndian.Uint16(encoded)&flag(replyTo) != 0
}
