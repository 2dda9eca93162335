package broker

import (
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// CheckTarget refuses an exchange that is missing or closed to the client, or a missing queue of the default
// exchange. It is for a protocol whose clients name a target first. Publish still checks each message.
func (c *Client) CheckTarget(exchange, key string) (err error) {
	c.broker.store.Update(func(*store.Tx) {
		rights := c.rights()
		if exchange == "" && rights.OnlyReplies && strings.HasPrefix(key, message.SiteReplyPrefix) {
			return
		}
		switch err = rights.MayPublish(exchange); {
		case err != nil:
		case exchange != "":
			_, err = c.vhost.FindExchange(exchange)
		case c.vhost.LookUp(key) == nil && !isReplyAddress(key):
			err = errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", key, c.vhost.Name)
		}
	})
	return err
}

// BindingsOf lists the bindings of a queue that the client may read, and counts its consumers.
func (c *Client) BindingsOf(queueName string) (bindings []routing.BindingSpec, consumers int, err error) {
	c.broker.store.Update(func(*store.Tx) {
		var q *vhosts.Queue
		if q, err = c.readableQueue(queueName); err != nil {
			return
		}
		for each := range q.Bindings {
			bindings = append(bindings, each.Spec)
		}
		consumers = q.ConsumerCount()
	})
	return bindings, consumers, err
}

// CheckSource refuses an exchange that is missing, or a key of it that the client may not listen to.
func (c *Client) CheckSource(exchange, key string) (err error) {
	c.broker.store.Update(func(*store.Tx) {
		if err = c.rights().MayListen(exchange, key); err == nil {
			_, err = c.vhost.FindExchange(exchange)
		}
	})
	return err
}
