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
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// directReplyTo is RabbitMQ's pseudo-queue. Here each of its consumers has a real, private queue.
const directReplyTo = "amq.rabbitmq.reply-to"

// addressRequest gives a request that asks for a direct reply the name of the channel's reply queue. It needs no lock,
// since a queue that is deleted changes the snapshot.
func (ch *Channel) addressRequest(r *vhosts.Plan) error {
	if string(r.ReplyTo) != directReplyTo {
		return nil
	}
	name := routing.ValueOf(ch.replyTo.Load())
	if _, exists := r.Snapshot().Queue(name); !exists {
		return errs.Newf(errs.PreconditionFailed, "fast reply consumer does not exist")
	}
	r.Properties().ReplyTo = name
	r.Message.Properties = r.Properties().Append(nil)
	return nil
}

// addressReplies judges the reply address that a client's message gives, and resolves the one that it is sent to. Seals are kept in the store.
func (ch *Channel) addressReplies(r *vhosts.Plan) {
	if string(r.ReplyTo) != directReplyTo && len(r.ReplyTo) > 0 {
		r.Message.Unanswerable = !ch.client.rights().MayBeAnswered(r)
	}
	switch address, ok := message.ParseSiteAddress(r.Message.Key); {
	case !ok:
	case r.Message.Exchange != "":
		// A service that answers through an exchange of its own means the key that the asker gave.
		r.Message.Key = replyto.Recall(r.Tx, address.Queue)
	case replyto.Sealed(r.Tx, r.Host.Name, address):
		// Any other address names no queue. To refuse it would let an asker close a service's channel.
		r.Message.Key, r.ReplySite = replyto.Recall(r.Tx, address.Queue), address.Site
		r.DropMoreKeys() // they would reach other queues there, if it were dead-lettered
	}
}

func (ch *Channel) openReplyQueue(tx *store.Tx, spec ConsumerSpec) (*vhosts.Queue, error) {
	switch {
	case ch.replyQueue != nil && !ch.replyQueue.Deleted():
		return nil, errs.Newf(errs.PreconditionFailed, "reply consumer already set")
	case !spec.AutoAck:
		return nil, errs.Newf(errs.PreconditionFailed, "reply consumer cannot acknowledge")
	}
	if err := ch.client.vhost.Quota.Admit(quota.Queues, 1); err != nil {
		return nil, err
	}
	ch.replyQueue = ch.client.owner.AddQueue(tx, routing.QueueSpec{Name: directReplyTo + "." + rand.Text(), Exclusive: true, AutoDelete: true})
	ch.replyTo.Store(new(ch.replyQueue.Name()))
	return ch.replyQueue, nil
}

func isReplyAddress(name string) bool {
	return strings.HasPrefix(name, directReplyTo) || strings.HasPrefix(name, message.SiteReplyPrefix)
}

// declareReplyAddress answers a service that checks whether its asker is still there. Of another site's, it can only hope so.
func (c *Client) declareReplyAddress(name string) (vhosts.QueueInfo, error) {
	if name != directReplyTo && !strings.HasPrefix(name, message.SiteReplyPrefix) && c.vhost.Queues[name] == nil {
		return vhosts.QueueInfo{}, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", name, c.vhost.Name)
	}
	return vhosts.QueueInfo{Name: name, Consumers: 1}, nil
}

// sealLocalReply gives a request from this site a sealed address too, for a consumer that may answer no other kind.
// Only the delivered copy changes.
func sealLocalReply(tx *store.Tx, v *vhosts.Vhost, m *message.Message) {
	if !props.HasReplyTo(m.Properties) {
		return
	}
	if summary, err := props.Scan(m.Properties); err == nil && !message.IsReplyAddress(string(summary.ReplyTo)) {
		replyto.Address(tx, v.Name, m, v.Site())
	}
}
