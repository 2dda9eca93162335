package message

import (
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
)

// The headers that instruct a broker.
const (
	HeaderCC            = "CC"
	HeaderBCC           = "BCC"
	HeaderExchangeDelay = "x-delay" // counts only on a delayed exchange, as in RabbitMQ's plugin
	HeaderDelay         = "x-ferry-delay"
	HeaderDurability    = "x-ferry-durability"
	HeaderRetain        = "x-ferry-retain"
	HeaderDedupeID      = "x-ferry-dedupe-id"
	HeaderProducer      = "x-ferry-producer"
	HeaderSequence      = "x-ferry-sequence"
)

// hiddenHeaders never reach a consumer. Otherwise one that passes a message on
// with its headers would have it delayed again, or taken for a resend.
var hiddenHeaders = []string{HeaderBCC, HeaderDelay, HeaderDurability, HeaderRetain, HeaderDedupeID, HeaderProducer, HeaderSequence, HeaderDeaths}

// stampHeaders are the broker's word on a delivery, so a client's own are dropped. Otherwise it could speak as another site.
var stampHeaders = []string{"x-ferry-origin", "x-ferry-path", "x-ferry-retained", HeaderOwn, HeaderDeaths}

// IsStamp reports whether only the broker may set a header.
func IsStamp(name string) bool { return slices.Contains(stampHeaders, name) }

// maxExpiration is ten years, as in RabbitMQ.
const maxExpiration = 10 * 365 * 24 * time.Hour

// maxMoreKeys bounds CC and BCC together.
const maxMoreKeys = 1024

// Instructions is what a message's properties ask of the broker.
type Instructions struct {
	Expires    bool
	Expiration time.Duration
	Priority   uint8
	ReplyTo    []byte
	MessageID  []byte
	UserID     []byte
	MoreKeys   []string
	Durability Durability
	stamped    bool // it has one of the stampHeaders

	OwnDelay      time.Duration
	ExchangeDelay time.Duration

	DedupeID string
	Producer string
	Sequence int64
}

// AnyKey reports whether the routing key, or a key in CC or BCC, passes a test.
func (p *Parsed) AnyKey(test func(key string) bool) bool {
	return test(p.Message.Key) || slices.ContainsFunc(p.MoreKeys, test)
}

// Parsed is a message, and what has been read from its properties.
type Parsed struct {
	Message Message
	Instructions

	properties props.Properties
	decoded    bool
}

// Field gives selectors a header or property of the message.
func (p *Parsed) Field(name string) any { return p.Properties().Field(name) }

// Properties decodes the message's properties, once.
func (p *Parsed) Properties() *props.Properties {
	if !p.decoded {
		p.properties, _ = props.Decode(p.Message.Properties) // Parse has checked them
		p.decoded = true
	}
	return &p.properties
}

// Reset makes p stand for another message, which is yet to be parsed.
func (p *Parsed) Reset(m Message) { p.Message, p.Instructions, p.decoded = m, Instructions{}, false }

// DropStamps removes the headers that only a broker may set.
func (p *Parsed) DropStamps() {
	if p.stamped {
		p.Message.Properties, p.decoded = WithoutHeaders(p.Message.Properties, stampHeaders...), false
	}
}

// DropMoreKeys removes CC and BCC.
func (p *Parsed) DropMoreKeys() {
	if len(p.MoreKeys) > 0 {
		p.Message.Properties, p.MoreKeys, p.decoded = WithoutHeaders(p.Message.Properties, HeaderCC, HeaderBCC), nil, false
	}
}

// Parse checks the message's properties, and fills in the Instructions.
func (p *Parsed) Parse() error {
	summary, err := props.Scan(p.Message.Properties)
	if err != nil {
		return errs.Newf(errs.PreconditionFailed, "invalid message properties: %v", err)
	}
	p.Priority, p.ReplyTo, p.MessageID, p.UserID = summary.Priority, summary.ReplyTo, summary.MessageID, summary.UserID
	if p.Expires = len(summary.Expiration) > 0; p.Expires {
		var ok bool
		if p.Expiration, ok = milliseconds(string(summary.Expiration)); !ok {
			return errs.Newf(errs.PreconditionFailed, "invalid expiration '%s': give a whole number of milliseconds, up to ten years", summary.Expiration)
		}
	}
	if !summary.Instructed {
		return nil
	}
	hasSequence := false
	for _, header := range p.Properties().Headers {
		if expected := p.readHeader(header); expected != "" {
			return errs.Newf(errs.PreconditionFailed, "invalid message: header '%s' must be %s", header.Name, expected)
		}
		hasSequence = hasSequence || header.Name == HeaderSequence
		p.stamped = p.stamped || IsStamp(header.Name)
		p.Message.Instructed = p.Message.Instructed || slices.Contains(hiddenHeaders, header.Name)
	}
	if hasSequence != (p.Producer != "") {
		return errs.Newf(errs.PreconditionFailed, "invalid message: headers '%s' and '%s' go together", HeaderProducer, HeaderSequence)
	}
	if p.Durability != "" {
		p.Message.Persistent = p.Durability != Transient
	}
	return nil
}

// readHeader takes one header, or says what its value should have been.
func (p *Parsed) readHeader(header props.Field) (expected string) {
	text, _ := header.Value.(string)
	var ok bool
	switch header.Name {
	case HeaderCC, HeaderBCC:
		keys, isList := header.Value.([]any)
		if !isList || len(p.MoreKeys)+len(keys) > maxMoreKeys {
			return "an array of at most " + strconv.Itoa(maxMoreKeys) + " routing keys"
		}
		for _, each := range keys {
			if key, isText := each.(string); isText && len(key) <= 255 {
				p.MoreKeys = append(p.MoreKeys, key)
			}
		}
	case HeaderExchangeDelay:
		p.ExchangeDelay, _ = milliseconds(header.Value) // the plugin takes any other value for no delay
	case HeaderDelay:
		if p.OwnDelay, ok = milliseconds(header.Value); !ok {
			return "a whole number of milliseconds, up to ten years"
		}
	case HeaderDurability:
		if p.Durability = Durability(text); !p.Durability.Known() {
			return "sync, relaxed or transient"
		}
	case HeaderRetain:
		if p.Message.Retain = header.Value == true || text == "true"; !p.Message.Retain && header.Value != false && text != "false" {
			return "true or false"
		}
	case HeaderDedupeID:
		if p.DedupeID = text; text == "" {
			return "a string that is not empty"
		}
	case HeaderProducer:
		if p.Producer = text; text == "" || len(text) > maxProducerBytes {
			return "a string of 1 to " + strconv.Itoa(maxProducerBytes) + " bytes"
		}
	case HeaderSequence:
		if p.Sequence, ok = wholeNumber(header.Value); !ok {
			return "a whole number"
		}
	}
	return ""
}

// wholeNumber takes digits too, since some tools can send only strings.
func wholeNumber(value any) (int64, bool) {
	number, ok := props.Integer(value)
	if text, isText := value.(string); isText {
		var err error
		number, err = strconv.ParseInt(text, 10, 64)
		ok = err == nil
	}
	return number, ok && number >= 0
}

func milliseconds(value any) (time.Duration, bool) {
	count, ok := wholeNumber(value)
	if !ok || count > maxExpiration.Milliseconds() {
		return 0, false
	}
	return time.Duration(count) * time.Millisecond, true
}

// WithoutHeaders copies encoded properties, less some headers.
func WithoutHeaders(encoded []byte, names ...string) []byte {
	properties, _ := props.Decode(encoded) // checked when it was routed
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool { return slices.Contains(names, f.Name) })
	return properties.Append(nil)
}

// maxProducerBytes bounds the name of a producer.
const maxProducerBytes = 200

// HeaderDeaths holds a deathRecord. It travels between sites with the message, and clients can neither see nor set it.
const HeaderDeaths = "x-ferry-deaths"

// DropInstructions removes the headers that are for brokers only.
func (m *Message) DropInstructions() {
	m.cutSections()
	if m.Instructed {
		m.Properties, m.Instructed = WithoutHeaders(m.Properties, hiddenHeaders...), false
	}
}
