package broker

import (
	"crypto/rand"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// directReplyTo is RabbitMQ's pseudo-queue. Here each of its consumers has a real, private queue.
const directReplyTo = "amq.rabbitmq.reply-to"

// Fleeting reports whether a queue's name is one that the broker made up, so that nobody can declare it again.
func Fleeting(queue string) bool { return strings.HasPrefix(queue, reservedPrefix) }

// addressReplies handles a client's message that asks for a direct reply, or that is a reply to another site.
func (ch *Channel) addressReplies(r *Plan) error {
	if string(r.ReplyTo) == directReplyTo {
		if ch.replyQueue == nil || ch.replyQueue.Deleted() {
			return errs.Newf(errs.PreconditionFailed, "fast reply consumer does not exist")
		}
		r.Properties().ReplyTo = ch.replyQueue.Spec.Name
		r.Message.Properties = r.Properties().Append(nil)
	} else if len(r.ReplyTo) > 0 {
		r.Message.Unanswerable = !ch.client.rights().mayBeAnswered(r)
	}
	switch address, ok := message.ParseSiteAddress(r.Message.Key); {
	case !ok:
	case r.Message.Exchange != "":
		// A service that answers through an exchange of its own means the key that the asker gave.
		r.Message.Key = replyto.Recall(r.Tx, address.Queue)
	case replyto.Sealed(r.Tx, r.vhost.name, address):
		// Any other address names no queue. To refuse it would let an asker close a service's channel.
		r.Message.Key, r.ReplySite = replyto.Recall(r.Tx, address.Queue), address.Site
		r.DropMoreKeys() // they would reach other queues there, if it were dead-lettered
	}
	return nil
}

func (ch *Channel) openReplyQueue(tx *store.Tx, spec ConsumerSpec) (*Queue, error) {
	switch {
	case ch.replyQueue != nil && !ch.replyQueue.Deleted():
		return nil, errs.Newf(errs.PreconditionFailed, "reply consumer already set")
	case !spec.AutoAck:
		return nil, errs.Newf(errs.PreconditionFailed, "reply consumer cannot acknowledge")
	}
	if err := ch.client.vhost.quota.Admit(quota.Queues, 1); err != nil {
		return nil, err
	}
	ch.replyQueue = ch.client.addQueue(tx, routing.QueueSpec{Name: directReplyTo + "." + rand.Text(), Exclusive: true, AutoDelete: true})
	return ch.replyQueue, nil
}

func isReplyAddress(name string) bool {
	return strings.HasPrefix(name, directReplyTo) || strings.HasPrefix(name, message.SiteReplyPrefix)
}

// declareReplyAddress answers a service that checks whether its asker is still there. Of another site's, it can only hope so.
func (c *Client) declareReplyAddress(name string) (QueueInfo, error) {
	if name != directReplyTo && !strings.HasPrefix(name, message.SiteReplyPrefix) && c.vhost.queues[name] == nil {
		return QueueInfo{}, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", name, c.vhost.name)
	}
	return QueueInfo{Name: name, Consumers: 1}, nil
}

// readdress lets a service that answers through the default exchange, as AMQP's do, reach an asker that listens to a topic.
// An address that the service may not use is left to name a queue. To refuse it would let an asker close the service's channel.
func (c *rights) readdress(tx *store.Tx, msg *message.Message) {
	v := c.vhost
	name, key := message.ReplyTarget(msg.Key)
	if exchange := v.table.Exchanges[name]; exchange == nil || exchange.Spec.Internal || v.queues[msg.Key] != nil || !c.mayReach(name, key) {
		return
	}
	if address, remote := message.ParseSiteAddress(msg.Key); !remote || replyto.Sealed(tx, v.name, address) {
		msg.Exchange, msg.Key = name, key
	}
}

// sealLocalReply gives a request from this site a sealed address too, for a consumer that may answer no other kind.
// Only the delivered copy changes.
func (v *vhost) sealLocalReply(tx *store.Tx, m *message.Message) {
	if !props.HasReplyTo(m.Properties) {
		return
	}
	if summary, err := props.Scan(m.Properties); err == nil && !message.IsReplyAddress(string(summary.ReplyTo)) {
		replyto.Address(tx, v.name, m, v.broker.site)
	}
}

// mayBeAnswered reports whether a client has a right to the reply address that it gives.
// Otherwise it could have any queue written to, by asking a question.
func (c *rights) mayBeAnswered(r *Plan) bool {
	if address, passedOn := message.ParseSiteAddress(string(r.ReplyTo)); passedOn {
		return replyto.Sealed(r.Tx, r.vhost.name, address)
	}
	if c.permit.Allows == nil {
		return true
	}
	if exchange, key := message.ReplyTarget(string(r.ReplyTo)); exchange != "" {
		return c.mayReach(exchange, key) || c.mayListen(exchange, key) == nil
	}
	return c.allowed(Read, string(r.ReplyTo)) || c.allowed(Write, defaultExchangeName)
}
