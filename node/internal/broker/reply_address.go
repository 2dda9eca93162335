package broker

import (
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// readdress lets a service that answers through the default exchange, as AMQP's do, reach an asker that listens to a topic.
// An address that the service may not use is left to name a queue. To refuse it would let an asker close the service's channel.
func (c *Client) readdress(tx *store.Tx, msg *message.Message) {
	v := c.vhost
	name, key := message.ReplyTarget(msg.Key)
	if exchange := v.exchanges[name]; exchange == nil || exchange.spec.Internal || v.queues[msg.Key] != nil || !c.mayReach(name, key) {
		return
	}
	if address, remote := message.ParseSiteAddress(msg.Key); !remote || v.sealed(tx, address) {
		msg.Exchange, msg.Key = name, key
	}
}
