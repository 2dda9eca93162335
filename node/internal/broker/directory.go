package broker

import (
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// directoryQueue is a pseudo-queue. Every Get from it gives the sites' client addresses.
const directoryQueue = "amq.sites"

// SetDirectory gives the source of that JSON, before any client connects. It is called outside the lock.
func (b *Broker) SetDirectory(directory func() []byte) { b.directory = directory }

// answerGet hands a session a message that is in no queue.
func (s *Channel) answerGet(key, contentType string, body []byte, autoAck bool) {
	s.client.broker.store.Update(func(*store.Tx) {
		properties := props.Properties{ContentType: contentType}
		nowhere := &Queue{vhost: s.client.vhost, deleted: true}
		nowhere.hand(s, nil, unacked{queue: nowhere}, autoAck, message.Message{Key: key, Properties: properties.Append(nil), Body: body}, nil)
	})
}
