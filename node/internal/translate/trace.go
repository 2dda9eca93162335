package translate

import (
	"net/http"
	"strings"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

// AddTrace copies a request's W3C trace headers into a message that it publishes.
// What the message has already stays, and its own traceparent gets no other trace's state.
func AddTrace(message *message.Message, request http.Header) error {
	var offered props.Table
	for _, name := range []string{"traceparent", "tracestate", "baggage"} {
		if values := request.Values(name); len(values) > 0 {
			offered = append(offered, props.Field{Name: name, Value: strings.Join(values, ",")})
		}
	}
	if offered == nil {
		return nil
	}
	properties := Decode(message, nil)
	_, traced := properties.Headers.Get("traceparent")
	for _, field := range offered {
		if _, has := properties.Headers.Get(field.Name); !has && (!traced || field.Name == "baggage") {
			properties.Headers = append(properties.Headers, field)
		}
	}
	return Encode(message, &properties)
}
