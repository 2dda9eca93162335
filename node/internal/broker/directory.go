package broker

import (
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// directoryQueue is a pseudo-queue. Every Get from it gives the sites' client addresses.
const directoryQueue = "amq.sites"

// SetDirectory gives the source of that JSON, before any client connects. It is called outside the lock.
func (b *Broker) SetDirectory(directory func() []byte) { b.directory = directory }

// answerGet hands a session a message that is in no queue.
func (s *Channel) answerGet(key, contentType string, body []byte, autoAck bool) {
	properties := props.Properties{ContentType: contentType}
	d := queue.Delivery{Message: message.Message{Key: key, Properties: properties.Append(nil), Body: body}}
	s.client.broker.store.Update(func(*store.Tx) { s.deliver(&d, Event{Kind: Fetched}, autoAck) })
}
