// Package mapping translates between AMQP 1.0 and the broker: addresses to exchanges and keys, and a message's sections
// to its properties and back. It is the code of the 1.0 column in docs/reference/between-protocols.md, and keeps no state.
//
// A message is stored in translation, with its original sections in one header. A 1.0 consumer gets those back byte for
// byte, but for what the broker has changed on the way: the header section, its own annotations and the reply address.
package mapping

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// TopicExchange holds the topics that have plain names.
const TopicExchange = "amq.topic"

// Address is where an address leads. With the default exchange, Key names a queue.
type Address struct {
	Exchange, Key string
	Topic         bool // it is a JMS topic, so it is no fault that nobody subscribes
	Declares      bool // its queue is made if it is missing
	KeyInSubject  bool // each message's subject is its key
}

// ParseAddress reads RabbitMQ's two formats, ActiveMQ's prefixes, and plain names. Those are queues, unless topic is set.
func ParseAddress(text string, topic bool) (a Address, err error) {
	var fault error
	unescape := func(name string) string {
		plain, err := url.PathUnescape(name)
		fault = cmp.Or(fault, err)
		return plain
	}
	unslash := func(name string) string { return strings.ReplaceAll(name, "%2F", "/") } // all that the older format escapes
	prefix, rest := cutPrefix(text)
	first, second, two := strings.Cut(rest, "/")
	valid := rest != ""
	switch prefix {
	case "/queues/":
		a.Key, valid = unescape(rest), valid && !two
	case "/exchanges/":
		a.Exchange, a.Key = unescape(first), unescape(second)
		valid = first != "" && a.Exchange != "amq.default" && !strings.Contains(second, "/")
	case "/exchange/":
		a.Exchange, a.Key, a.KeyInSubject = unslash(first), unslash(second), !two
	case "/topic/":
		a.Exchange, a.Key = TopicExchange, unslash(rest)
	case "/amq/queue/":
		a.Key = unslash(rest)
	case "/queue/":
		a.Key, a.Declares = unslash(rest), true
	case "topic://":
		a.Exchange, a.Key, topic = TopicExchange, rest, true
	case "queue://":
		a.Key, a.Declares = rest, true
	default:
		if a.Key, a.KeyInSubject = rest, text == "/queue"; topic {
			a.Exchange = TopicExchange
		}
		a.Declares, valid = !topic && !a.KeyInSubject, a.KeyInSubject || valid && text[0] != '/'
	}
	if !valid || fault != nil {
		return a, wire.Errorf(wire.InvalidField, "%.100q is not an address; use /queues/NAME or /exchanges/NAME/KEY, with the names percent-encoded", text)
	}
	if err := cmp.Or(translate.CheckName("an exchange's name", a.Exchange), translate.CheckName("a key or a queue's name", a.Key)); err != nil {
		return a, wire.Errorf(wire.InvalidField, "%v", err)
	}
	a.Topic = topic && a.Exchange != ""
	return a, nil
}

func cutPrefix(text string) (prefix, rest string) {
	for _, prefix := range [...]string{"/queues/", "/exchanges/", "/exchange/", "/topic/", "/amq/queue/", "/queue/", "topic://", "queue://"} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			return prefix, rest
		}
	}
	return "", text
}

// String spells the address in RabbitMQ 4's format.
func (a Address) String() string {
	if a.Exchange == "" {
		return "/queues/" + url.PathEscape(a.Key)
	}
	return "/exchanges/" + url.PathEscape(a.Exchange) + "/" + url.PathEscape(a.Key)
}

// The annotations in which a JMS client says whether an address is a topic.
const (
	destinationType = "x-opt-jms-dest"
	replyType       = "x-opt-jms-reply-to"
)

func namesTopic(m *wire.Message, annotation string) bool {
	const topic, temporaryTopic = 1, 3
	kind, _ := m.Annotations.Value.Get(annotation).Integer()
	return kind == topic || kind == temporaryTopic
}

// IsForTopic reports whether a JMS client has said that the message's "to" is a topic.
func IsForTopic(m *wire.Message) bool { return namesTopic(m, destinationType) }

// replyTo gives the broker's form of a reply address. One that is no address here may still mean something to whoever answers.
func replyTo(m *wire.Message, field wire.Value) string {
	text := string(field.Text())
	if text == "" {
		return ""
	}
	if a, err := ParseAddress(text, namesTopic(m, replyType)); err == nil && !a.KeyInSubject {
		text = message.ReplyAddress(a.Exchange, a.Key)
	}
	return short(text)
}

// replyAddress is the reverse. An address that another site has sealed works only as a key of the default exchange.
func replyAddress(stored string) string {
	if _, sealed := message.ParseSiteAddress(stored); sealed {
		return Address{Key: stored}.String()
	}
	exchange, key := message.ReplyTarget(stored)
	return Address{Exchange: exchange, Key: key}.String()
}
