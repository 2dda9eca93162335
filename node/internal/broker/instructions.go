package broker

import (
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
)

// The headers that instruct a broker.
const (
	headerCC            = "CC"
	headerBCC           = "BCC"
	headerExchangeDelay = "x-delay" // counts only on a delayed exchange, as in RabbitMQ's plugin
	headerDelay         = "x-ferry-delay"
	headerDurability    = "x-ferry-durability"
	headerRetain        = "x-ferry-retain"
	headerDedupeID      = "x-ferry-dedupe-id"
	headerProducer      = "x-ferry-producer"
	headerSequence      = "x-ferry-sequence"
)

// hiddenHeaders never reach a consumer. Otherwise one that passes a message on
// with its headers would have it delayed again, or taken for a resend.
var hiddenHeaders = []string{headerBCC, headerDelay, headerDurability, headerRetain, headerDedupeID, headerProducer, headerSequence, headerDeaths}

// stampHeaders are the broker's word on a delivery, so a client's own are dropped. Otherwise it could speak as another site.
var stampHeaders = []string{"x-ferry-origin", "x-ferry-path", "x-ferry-retained", HeaderOwn, headerDeaths}

// IsStamp reports whether only the broker may set a header.
func IsStamp(name string) bool { return slices.Contains(stampHeaders, name) }

// maxExpiration is ten years, as in RabbitMQ.
const maxExpiration = 10 * 365 * 24 * time.Hour

// maxMoreKeys bounds CC and BCC together.
const maxMoreKeys = 1024

// instructions is what a message's properties, and the exchanges that it has reached, ask of the broker.
type instructions struct {
	expires    bool
	expiration time.Duration
	priority   uint8
	replyTo    []byte
	messageID  []byte
	userID     []byte
	moreKeys   []string
	durability Durability
	stamped    bool // it has one of the stampHeaders

	ownDelay      time.Duration
	exchangeDelay time.Duration
	delaying      bool // it has reached a delayed exchange

	dedupe   bool   // it has reached an exchange that drops resends
	sender   string // whose dedupe id and producer these are
	dedupeID string
	producer string
	sequence int64
}

func (r *Routing) delay() time.Duration {
	if r.delaying {
		return max(r.ownDelay, r.exchangeDelay)
	}
	return r.ownDelay
}

// Delaying reports whether the message has reached a delayed exchange.
func (r *Routing) Delaying() bool { return r.delaying }

// SetDelaying says that it did so at another site, which passed it on without queueing it.
func (r *Routing) SetDelaying() { r.delaying = true }

// AnyKey reports whether the routing key, or a key in CC or BCC, passes a test.
func (r *Routing) AnyKey(test func(key string) bool) bool {
	return test(r.Message.Key) || slices.ContainsFunc(r.moreKeys, test)
}

func (r *Routing) readProperties() error {
	summary, err := props.Scan(r.Message.Properties)
	if err != nil {
		return errorf(PreconditionFailed, "invalid message properties: %v", err)
	}
	r.priority, r.replyTo, r.messageID, r.userID = summary.Priority, summary.ReplyTo, summary.MessageID, summary.UserID
	if r.expires = len(summary.Expiration) > 0; r.expires {
		var ok bool
		if r.expiration, ok = milliseconds(string(summary.Expiration)); !ok {
			return errorf(PreconditionFailed, "invalid expiration '%s': give a whole number of milliseconds, up to ten years", summary.Expiration)
		}
	}
	if !summary.Instructed {
		return nil
	}
	hasSequence := false
	for _, header := range r.Properties().Headers {
		if expected := r.readHeader(header); expected != "" {
			return errorf(PreconditionFailed, "invalid message: header '%s' must be %s", header.Name, expected)
		}
		hasSequence = hasSequence || header.Name == headerSequence
		r.stamped = r.stamped || IsStamp(header.Name)
		r.Message.instructed = r.Message.instructed || slices.Contains(hiddenHeaders, header.Name)
	}
	if hasSequence != (r.producer != "") {
		return errorf(PreconditionFailed, "invalid message: headers '%s' and '%s' go together", headerProducer, headerSequence)
	}
	if r.durability != "" {
		r.Message.Persistent = r.durability != Transient
	}
	return nil
}

// readHeader takes one header, or says what its value should have been.
func (r *Routing) readHeader(header props.Field) (expected string) {
	text, _ := header.Value.(string)
	var ok bool
	switch header.Name {
	case headerCC, headerBCC:
		keys, isList := header.Value.([]any)
		if !isList || len(r.moreKeys)+len(keys) > maxMoreKeys {
			return "an array of at most " + strconv.Itoa(maxMoreKeys) + " routing keys"
		}
		for _, each := range keys {
			if key, isText := each.(string); isText && len(key) <= 255 {
				r.moreKeys = append(r.moreKeys, key)
			}
		}
	case headerExchangeDelay:
		r.exchangeDelay, _ = milliseconds(header.Value) // the plugin takes any other value for no delay
	case headerDelay:
		if r.ownDelay, ok = milliseconds(header.Value); !ok {
			return "a whole number of milliseconds, up to ten years"
		}
	case headerDurability:
		if r.durability = Durability(text); !r.durability.Known() {
			return "sync, relaxed or transient"
		}
	case headerRetain:
		if r.Message.Retain = header.Value == true || text == "true"; !r.Message.Retain && header.Value != false && text != "false" {
			return "true or false"
		}
	case headerDedupeID:
		if r.dedupeID = text; text == "" {
			return "a string that is not empty"
		}
	case headerProducer:
		if r.producer = text; text == "" || len(text) > maxProducerBytes {
			return "a string of 1 to " + strconv.Itoa(maxProducerBytes) + " bytes"
		}
	case headerSequence:
		if r.sequence, ok = wholeNumber(header.Value); !ok {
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

func withoutInstructions(encoded []byte) []byte { return withoutHeaders(encoded, hiddenHeaders...) }

func withoutHeaders(encoded []byte, names ...string) []byte {
	properties, _ := props.Decode(encoded) // checked when it was routed
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool { return slices.Contains(names, f.Name) })
	return properties.Append(nil)
}
