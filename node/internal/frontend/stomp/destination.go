package stomp

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	queuePrefix    = "/queue/"
	existingPrefix = "/amq/queue/"
	replyPrefix    = "/reply-queue/"
	tempPrefix     = "/temp-queue/"
	topicPrefix    = "/topic/"
	exchangePrefix = "/exchange/"

	topicExchange = "amq.topic"
)

// destination is an exchange and a key. With no exchange, the key is a queue.
type destination struct{ prefix, exchange, key string }

func destinationOf(f *frame) (destination, error) {
	text, ok := f.lookUp("destination")
	if !ok {
		return destination{}, missingHeader(f, "destination")
	}
	return parseDestination(text)
}

func prefixOf(text string) (prefix, rest string) {
	for _, prefix := range [...]string{queuePrefix, topicPrefix, exchangePrefix, existingPrefix, replyPrefix, tempPrefix} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			return prefix, rest
		}
	}
	return "", text
}

func parseDestination(text string) (d destination, err error) {
	prefix, rest := prefixOf(text)
	d.prefix = prefix
	switch {
	case prefix == "":
		return d, refuse("Unknown destination", "%.300q must start with /queue/, /topic/, /exchange/, /amq/queue/ or /reply-queue/", text)
	case prefix == tempPrefix:
		return d, refuse("Invalid destination", "/temp-queue/ is only for reply-to; answer to the reply-to that the message came with")
	case rest == "" || prefix == exchangePrefix && rest[0] == '/':
		return d, refuse("Invalid destination", "a name must follow %s", prefix)
	case prefix == topicPrefix:
		d.exchange = topicExchange
	case prefix == exchangePrefix:
		d.exchange, rest, _ = strings.Cut(rest, "/")
		d.exchange = unescapeName(d.exchange)
	}
	if d.key = rest; prefix != replyPrefix {
		if d.key = unescapeName(rest); strings.Contains(rest, "/") {
			return d, refuse("Invalid destination", "%.300q has a slash too many; part a topic's words with dots, or write a slash as %%2F", text)
		}
	}
	for _, name := range [...]string{d.exchange, d.key} {
		if err := translate.CheckName("a name in it", name); err != nil {
			return d, badHeader("destination", err)
		}
	}
	return d, nil
}

// unescapeName leaves a name alone if a percent sign in it starts no escape.
func unescapeName(name string) string {
	if plain, err := url.PathUnescape(name); err == nil {
		return plain
	}
	return name
}

func escapeName(name string) string {
	special := func(c rune) bool { return c == '/' || c == '%' || c < ' ' || c > '~' }
	if !strings.ContainsFunc(name, special) {
		return name
	}
	var escaped []byte
	for _, c := range []byte(name) {
		if special(rune(c)) {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// formatDestination is where a SEND would have to go to be published like this.
func formatDestination(exchange, key string) string {
	switch {
	case exchange == "":
		return queuePrefix + escapeName(key)
	case key == "":
		return exchangePrefix + escapeName(exchange)
	case exchange == topicExchange:
		return topicPrefix + escapeName(key)
	}
	return exchangePrefix + escapeName(exchange) + "/" + escapeName(key)
}
