package broker

import (
	"strings"

	"github.com/ferrymq/ferry/store"
)

// A reply address that names an exchange is spelt as STOMP spells a destination.
const (
	topicAddressPrefix    = "/topic/"
	exchangeAddressPrefix = "/exchange/"
	topicExchange         = "amq.topic"
)

// ReplyAddress is the reply_to of a request whose answer is to be published with this exchange and key.
func ReplyAddress(exchange, key string) string {
	switch exchange {
	case "":
		return key
	case topicExchange:
		return topicAddressPrefix + key
	}
	return exchangeAddressPrefix + exchange + "/" + key
}

// ReplyTarget reads a ReplyAddress, even one that has come from another site. The exchange is "" if it names a queue.
func ReplyTarget(address string) (exchange, key string) {
	local := address
	if remote, ok := parseReplyAddress(address); ok {
		local = remote.queue
	}
	if key, ok := strings.CutPrefix(local, topicAddressPrefix); ok {
		return topicExchange, key
	}
	if rest, ok := strings.CutPrefix(local, exchangeAddressPrefix); ok {
		if exchange, key, _ = strings.Cut(rest, "/"); exchange != "" {
			return exchange, key
		}
	}
	return "", address
}

// readdress lets a service that answers through the default exchange, as AMQP's do, reach an asker that listens to a topic.
// An address that the service may not use is left to name a queue. To refuse it would let an asker close the service's channel.
func (c *Client) readdress(tx *store.Tx, message *Message) {
	v := c.vhost
	name, key := ReplyTarget(message.Key)
	if exchange := v.exchanges[name]; exchange == nil || exchange.spec.Internal || v.queues[message.Key] != nil || !c.mayReach(name, key) {
		return
	}
	if address, remote := parseReplyAddress(message.Key); !remote || v.sealed(tx, address) {
		message.Exchange, message.Key = name, key
	}
}
