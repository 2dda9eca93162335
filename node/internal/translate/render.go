package translate

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

// Render is the JSON of a message. Its body is a string if it is text.
func Render(message *message.Message, properties *props.Properties) map[string]any {
	object := map[string]any{
		"exchange": message.Exchange, "key": message.Key, "redelivered": message.Seen, "headers": ToJSON(properties.Headers),
	}
	for _, property := range Properties {
		if value := property.Get(properties); value != nil {
			object[property.HTTP] = ToJSON(value)
		}
	}
	if body := string(message.Body); IsText(body) {
		object["body"] = body
	} else {
		object["body_base64"] = message.Body
	}
	return object
}

// RenderForViewing is Render for a message that a person looks at. It also names the headers that are times, which JSON cannot tell from numbers.
func RenderForViewing(message *message.Message, properties *props.Properties) map[string]any {
	object := Render(message, properties)
	var times []string
	for _, field := range properties.Headers {
		if _, is := field.Value.(time.Time); is {
			times = append(times, field.Name)
		}
	}
	if times != nil {
		object["time_headers"] = times
	}
	return object
}

// Mentions reports whether a message has some text, in any case, in its body, its key, its ids or a header's value.
func Mentions(message *message.Message, properties *props.Properties, text string) bool {
	lower := strings.ToLower(text)
	has := func(value string) bool { return strings.Contains(strings.ToLower(value), lower) }
	return has(message.Key) || has(properties.MessageID) || has(properties.CorrelationID) ||
		slices.ContainsFunc(properties.Headers, func(field props.Field) bool { return has(fmt.Sprint(ToJSON(field.Value))) }) ||
		bytes.Contains(message.Body, []byte(text)) || utf8.Valid(message.Body) && bytes.Contains(bytes.ToLower(message.Body), []byte(lower))
}
