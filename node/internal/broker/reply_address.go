package broker

import "strings"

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
func (v *vhost) readdress(message *Message) {
	if exchange, key := ReplyTarget(message.Key); v.exchanges[exchange] != nil && v.queues[message.Key] == nil {
		message.Exchange, message.Key = exchange, key
	}
}
