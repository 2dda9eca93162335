package stomp

import (
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

const (
	// spellingHeader keeps a reply-to as its sender wrote it, for other STOMP clients.
	spellingHeader = "x-stomp-reply-to"
	// replyTopicHeader is a routing key of amq.topic that takes the reply. It is MQTT's response topic, as in RabbitMQ.
	replyTopicHeader = "x-reply-to-topic"
)

// addressReplies turns a reply-to that means a queue into that queue's name, which any protocol at any site can answer to.
func (c *connection) addressReplies(p *props.Properties) (err error) {
	given := p.ReplyTo
	if strings.HasPrefix(given, tempPrefix) {
		p.ReplyTo, err = c.temporaryQueue(given)
		return err
	}
	if prefix, _ := prefixOf(given); prefix == "" {
		return nil
	}
	switch to, err := parseDestination(given); {
	case err != nil: // it may mean something to whoever answers
	case to.prefix == replyPrefix:
		p.ReplyTo = to.key
	case to.exchange == "":
		p.ReplyTo, p.Headers = to.key, p.Headers.Set(spellingHeader, given)
	case to.exchange == topicExchange:
		p.Headers = p.Headers.Set(replyTopicHeader, to.key)
	}
	return nil
}

// temporaryQueue makes the queue on its first use, and subscribes to it.
func (c *connection) temporaryQueue(id string) (name string, err error) {
	if found := c.subscriptions.byID[id]; found != nil {
		return found.queue, nil
	}
	if err := c.subscriptions.checkRoom(id); err != nil {
		return "", err
	}
	info, err := c.client.DeclareQueue(routing.QueueSpec{Exclusive: true, AutoDelete: true}, false)
	if err != nil {
		return "", err
	}
	return info.Name, c.consume(&subscription{id: id, named: true, queue: info.Name}, broker.ConsumerSpec{}, 0, nil)
}

// replyDestination is where a SEND reaches whoever asked, or "" if nobody did.
func replyDestination(p *props.Properties) string {
	asked := message.AskersReplyTo(p)
	spelling, _ := p.Field(spellingHeader).(string)
	topic, _ := p.Field(replyTopicHeader).(string)
	switch prefix, _ := prefixOf(asked); {
	case prefix != "":
		return asked
	case topic != "" && (asked == "" || asked == topic):
		return formatDestination(topicExchange, topic)
	case asked == "":
		return ""
	case spelling != "":
		if to, err := parseDestination(spelling); err == nil && to.exchange == "" && to.key == p.ReplyTo {
			return spelling
		}
	}
	return replyPrefix + p.ReplyTo
}
