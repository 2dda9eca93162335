package mqtt

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// The headers that hold what AMQP's properties cannot.
const (
	headerPrefix        = "x-mqtt-"
	headerQoS           = headerPrefix + "publish-qos" // only if it is 2
	headerPayloadFormat = headerPrefix + "payload-format"
	headerContentType   = headerPrefix + "content-type"
	headerUser          = headerPrefix + "user-properties" // names and values in turn, if some name cannot be a header's
	headerReplay        = headerPrefix + "replay"          // the filter for which a retained message was queued
	headerCorrelation   = "x-correlation-id"
	headerResponseTopic = "x-reply-to-topic"
)

const (
	maxShortBytes    = 255
	maxExpirySeconds = 10 * 365 * 24 * 60 * 60 // the broker's limit
)

// bare is the encoded properties of a message that has only a QoS.
var bare = [3]string{"\x10\x00\x01", "\x10\x00\x02", "\x30\x00\x00\x00\x00\x15\x12" + headerQoS + "B\x02\x02"}

// ownHeader reports whether a header is not a user property.
func ownHeader(name string) bool {
	return strings.HasPrefix(name, headerPrefix) || name == headerCorrelation || name == headerResponseTopic || name == message.HeaderOwn || name == message.HeaderRetained
}

// address says where a topic leads.
func (s *Server) address(topic string) (exchange, key string, err error) {
	if err := checkTopic(topic); err != nil {
		return "", "", err
	}
	escaped, isReply := strings.CutPrefix(topic, replyPrefix)
	if !isReply {
		return s.options.Exchange, keyOf(topic), nil
	}
	if key, err = url.PathUnescape(escaped); err != nil || key == "" {
		return "", "", wire.Errorf(wire.TopicNameInvalid, "a topic under '%s' must be the response topic of a request", replyPrefix)
	}
	return "", key, nil
}

// appendProperties appends the broker's form of a message's QoS and properties.
func (s *Server) appendProperties(dst []byte, publish *wire.Publish) ([]byte, error) {
	from := &publish.Properties
	if from.Empty() {
		return append(dst, bare[publish.QoS]...), nil
	}
	to := props.Properties{DeliveryMode: 1 + min(publish.QoS, 1), Headers: userHeaders(from.User)}
	add := func(name string, value any) { to.Headers = append(to.Headers, props.Field{Name: name, Value: value}) }
	if publish.QoS == 2 {
		add(headerQoS, uint8(2))
	}
	if from.Has(wire.PayloadFormat) {
		add(headerPayloadFormat, from.PayloadFormat)
	}
	if from.Has(wire.MessageExpiry) {
		to.Expiration = strconv.FormatInt(int64(min(from.MessageExpiry, maxExpirySeconds))*1000, 10)
	}
	if size := len(from.ContentType); size > 0 && size <= maxShortBytes {
		to.ContentType = from.ContentType
	} else if from.Has(wire.ContentType) {
		add(headerContentType, from.ContentType)
	}
	if size := len(from.CorrelationData); size > 0 && size <= maxShortBytes {
		to.CorrelationID = string(from.CorrelationData)
	} else if from.Has(wire.CorrelationData) {
		add(headerCorrelation, from.CorrelationData)
	}
	if from.Has(wire.ResponseTopic) {
		exchange, key, err := s.address(from.ResponseTopic)
		if err != nil {
			return dst, err
		}
		if address := message.ReplyAddress(exchange, key); len(address) <= maxShortBytes {
			to.ReplyTo = address
		}
		if exchange != "" {
			add(headerResponseTopic, key)
		}
	}
	out := to.Append(dst)
	if size := len(out) - len(dst); size > maxEncodedBytes {
		return dst, wire.Errorf(wire.QuotaExceeded, "as headers, the properties come to %d bytes, and the limit is %d", size, maxEncodedBytes)
	}
	return out, nil
}

// maxEncodedBytes leaves room, in an AMQP frame of the usual 128 KiB, for the headers that sites add.
const maxEncodedBytes = 120 << 10

func userHeaders(pairs []wire.Pair) (headers props.Table) {
	whole := true
	for _, pair := range pairs {
		if name := pair.Name; len(name) > maxShortBytes || ownHeader(name) || name == "CC" || name == "BCC" {
			whole = false
		} else {
			headers = append(headers, props.Field{Name: name, Value: pair.Value})
		}
	}
	if whole {
		return headers
	}
	var all []any
	for _, pair := range pairs {
		all = append(all, pair.Name, pair.Value)
	}
	return append(headers, props.Field{Name: headerUser, Value: all})
}

// content is a queued message's properties in MQTT's terms.
type content struct {
	qos        byte
	properties wire.Properties
	expires    bool
	lifetime   time.Duration
	replay     string
	own        bool
	refresh    bool // it is a copy of the retained value, for a subscriber that did not get that last
}

func readContent(msg *message.Message) (c content) {
	if msg.Persistent {
		c.qos = 1
	}
	switch string(msg.Properties) {
	case bare[0], bare[1]:
		return c
	case bare[2]:
		return content{qos: 2 * c.qos}
	}
	from, _ := props.Decode(msg.Properties) // checked when it was routed
	to := &c.properties
	to.ContentType, to.CorrelationData = text(from.ContentType), []byte(from.CorrelationID)
	if exchange, key := message.ReplyTarget(from.ReplyTo); exchange != "" && exchange == msg.Exchange {
		to.ResponseTopic = topicOf(key)
	} else if from.ReplyTo != "" {
		to.ResponseTopic = replyTopic(from.ReplyTo)
	}
	if millis, err := strconv.ParseInt(from.Expiration, 10, 64); err == nil {
		c.expires, c.lifetime = true, time.Duration(millis)*time.Millisecond
	}
	var verbatim []wire.Pair
	for _, header := range from.Headers {
		if !ownHeader(header.Name) {
			to.User = appendPair(to.User, header.Name, header.Value)
		} else if all, isList := header.Value.([]any); isList && header.Name == headerUser {
			for pair := range slices.Chunk(all[:len(all)&^1], 2) {
				if name := translate.Text(pair[0]); !message.IsStamp(name) {
					verbatim = appendPair(verbatim, name, pair[1])
				}
			}
		} else {
			c.readHeader(header)
		}
	}
	if c.refresh = c.refresh && msg.Retain; verbatim != nil {
		to.User = verbatim
	}
	return c
}

func (c *content) readHeader(header props.Field) {
	to := &c.properties
	value, _ := header.Value.(string)
	if bytes, ok := header.Value.([]byte); ok {
		value = string(bytes)
	}
	number, _ := props.Integer(header.Value)
	switch header.Name {
	case headerQoS:
		if c.qos == 1 && (number == 2 || value == "2") {
			c.qos = 2
		}
	case headerPayloadFormat:
		if to.Mark(wire.PayloadFormat); number == 1 || value == "1" {
			to.PayloadFormat = 1
		}
	case headerContentType:
		to.Mark(wire.ContentType)
		to.ContentType = text(value)
	case headerCorrelation:
		if len(value) <= 0xFFFF {
			to.Mark(wire.CorrelationData)
			to.CorrelationData = []byte(value)
		}
	case headerResponseTopic:
		if value != "" && len(value) <= maxTopicBytes {
			to.ResponseTopic = topicOf(value)
		}
	case headerReplay:
		c.replay = value
	case message.HeaderOwn:
		c.own = true
	case message.HeaderRetained:
		c.refresh = true
	}
}

// appendPair leaves out a header that is too long for a user property.
func appendPair(pairs []wire.Pair, name string, value any) []wire.Pair {
	if pair := (wire.Pair{Name: translate.Text(name), Value: translate.Text(value)}); wire.ValidText(pair.Name) && wire.ValidText(pair.Value) {
		return append(pairs, pair)
	}
	return pairs
}

// text is a string as it is, or "" if MQTT cannot carry it.
func text(value string) string {
	if wire.ValidText(value) {
		return value
	}
	return ""
}
