package mqtt

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

const (
	maxTopicBytes = 4096

	sharePrefix = "$share/"
	replyPrefix = "$reply/" // then an escaped reply address of another protocol
	sitesTopic  = "$SYS/ferry/sites"
)

// reservedPrefixes start the topics that clients cannot publish to. The last is a routing key that the broker would rewrite.
var reservedPrefixes = []string{sharePrefix, "$SYS/ferry/", "amq/reply/"}

// convertSeparators turns a topic or a filter into a routing key or a pattern, and back. It
// exchanges "/" with ".", and the level "+" with "*". So it is its own inverse,
// and no dot or star in a topic has a meaning in the key.
func convertSeparators(text string, from, to byte) string {
	out := []byte(text)
	for i, b := range out {
		switch alone := (i == 0 || text[i-1] == from) && (i == len(text)-1 || text[i+1] == from); {
		case b == from:
			out[i] = to
		case b == to:
			out[i] = from
		case b == '+' && alone:
			out[i] = '*'
		case b == '*' && alone:
			out[i] = '+'
		}
	}
	return string(out)
}

func keyOf(topic string) string { return convertSeparators(topic, '/', '.') }

// topicOf writes any routing key as a valid topic, although another protocol may have put in it what MQTT forbids.
func topicOf(key string) string {
	topic := convertSeparators(key, '.', '/')
	if topic != "" && !strings.ContainsAny(topic, "+#") && wire.ValidText(topic) {
		return topic
	}
	words := strings.Split(key, ".")
	escape := strings.NewReplacer("/", ".", "+", "%2B", "#", "%23", "\x00", "%00")
	for i, word := range words {
		if words[i] = escape.Replace(word); word == "+" {
			words[i] = "*"
		}
	}
	return cmp.Or(strings.ToValidUTF8(strings.Join(words, "/"), "\uFFFD"), "/")
}

func checkTopic(topic string) error {
	switch {
	case topic == "" || strings.ContainsAny(topic, "+#"):
		return wire.Errorf(wire.ProtocolError, "a topic cannot be empty, or hold '+' or '#'")
	case len(topic) > maxTopicBytes:
		return wire.Errorf(wire.TopicNameInvalid, "the topic has %d bytes, and the limit is %d", len(topic), maxTopicBytes)
	}
	for _, prefix := range reservedPrefixes {
		if strings.HasPrefix(topic, prefix) {
			return wire.Errorf(wire.TopicNameInvalid, "topics that start with '%s' are reserved", prefix)
		}
	}
	return nil
}

// CheckFilter says why a text is not a topic filter.
func CheckFilter(filter string) error {
	_, _, err := parseFilter(filter)
	return err
}

// parseFilter gives a filter's binding pattern, and its share name if it has one.
func parseFilter(filter string) (pattern, share string, err error) {
	if rest, shared := strings.CutPrefix(filter, sharePrefix); shared {
		if share, filter, _ = strings.Cut(rest, "/"); share == "" || strings.ContainsAny(share, "+#") {
			return "", "", wire.Errorf(wire.TopicFilterInvalid, "a share name cannot be empty, or hold '+' or '#'")
		}
	}
	if filter == "" || len(filter) > maxTopicBytes {
		return "", "", wire.Errorf(wire.TopicFilterInvalid, "a topic filter has 1 to %d bytes", maxTopicBytes)
	}
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if len(level) > 1 && strings.ContainsAny(level, "+#") || level == "#" && more {
			return "", "", wire.Errorf(wire.TopicFilterInvalid, "'+' and '#' must each be a whole level, and '#' the last")
		}
	}
	return keyOf(filter), share, nil
}

// hides reports whether a pattern that matches a key must pass it over, because a wildcard stands for its leading "$".
func hides(pattern, key string) bool { return strings.HasPrefix(key, "$") && pattern[0] != '$' }

// replyTopic is the topic under which an MQTT client answers a reply address.
func replyTopic(address string) string {
	return replyPrefix + strings.ReplaceAll(url.PathEscape(address), "+", "%2B")
}
