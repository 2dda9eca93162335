package stomp

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// frameHeaders are about a frame, so they neither enter a message nor come out of one.
var frameHeaders = []string{"destination", "content-length", "receipt", "transaction", "subscription", "message-id", "ack", "redelivered", spellingHeader}

func propertyNamed(name string) *translate.Property {
	if at := slices.IndexFunc(translate.Properties, func(p translate.Property) bool { return p.STOMP == name }); at >= 0 {
		return &translate.Properties[at]
	}
	return nil
}

func (c *connection) send(f *frame, receipt *string) error {
	to, err := destinationOf(f)
	if err != nil {
		return err
	}
	var queue queueOptions
	properties, err := propertiesOf(f, to, &queue)
	if err != nil {
		return err
	}
	if err := c.addressReplies(&properties); err != nil {
		return err
	}
	send := queuedSend{receipt: receipt}
	send.Message = message.Message{Exchange: to.exchange, Key: to.key, Body: f.body}
	// Only a reply may find its queue gone: whoever asked has left.
	send.NeedsQueue = to.prefix == existingPrefix || to.prefix == queuePrefix
	if err := translate.Encode(&send.Message, &properties); err != nil {
		return refuse("Invalid header", "%v", err)
	}
	if queue.given() {
		if send.declare, err = c.declareForSend(to.key, &queue); err != nil {
			return err
		}
	} else if to.prefix == queuePrefix {
		send.declare = func() error { return c.ensureQueue(to.key) }
	}
	if id, ok := f.lookUp("transaction"); ok {
		return c.addSend(id, send)
	}
	c.batch.sends = append(c.batch.sends, send)
	return nil
}

func propertiesOf(f *frame, to destination, queue *queueOptions) (props.Properties, error) {
	properties := translate.Defaults()
	for _, h := range f.headers {
		if h.name == "message-id" {
			return properties, refuse("Invalid header", "message-id is the broker's; give your own as amqp-message-id")
		}
		if slices.Contains(frameHeaders, h.name) {
			continue
		}
		if property := propertyNamed(h.name); property != nil {
			if err := property.Set(&properties, h.value); err != nil {
				return properties, badHeader(h.name, err)
			}
			continue
		}
		if to.prefix == queuePrefix {
			if taken, err := queue.take(h); err != nil {
				return properties, err
			} else if taken {
				continue
			}
		}
		if err := translate.CheckName("a header's name", h.name); err != nil {
			return properties, refuse("Invalid header", "%v", err)
		}
		properties.Headers = append(properties.Headers, props.Field{Name: h.name, Value: h.value})
	}
	return properties, nil
}
