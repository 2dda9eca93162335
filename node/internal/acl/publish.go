package acl

import (
	"errors"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// ErrTooLarge stands for the refusal of a body's size, which is counted under the lock.
var ErrTooLarge = errors.New("the message is too large")

// Check parses a message, if the client may publish it to its exchange. It needs no lock.
func (c *Rights) Check(r *vhosts.Plan) error {
	name := r.Message.Exchange
	isReply := c.OnlyReplies && name == "" && strings.HasPrefix(r.Message.Key, message.SiteReplyPrefix)
	if err := c.MayPublish(name); err != nil && !isReply {
		return err
	}
	if name != "" {
		if exchange := r.Snapshot().Exchange(name); exchange == nil {
			return c.vhost.NoExchange(name)
		} else if exchange.Internal {
			return errs.Newf(errs.AccessRefused, "cannot publish to internal exchange '%s' in vhost '%s'", name, c.vhost.Name)
		}
	}
	if len(r.Message.Body) > c.vhost.Quota.MaxBodyBytes() {
		return ErrTooLarge
	}
	if err := r.Parse(); err != nil {
		return err
	}
	if isReply {
		r.DropMoreKeys() // the address is checked later, and these would name any queue
	}
	if r.Sender = c.MarkOwner(); c.Permit.User != "" {
		r.DropStamps()
	}
	return nil
}

// MaySend checks what a message says of itself: who sent it, and each of its keys.
func (c *Rights) MaySend(r *vhosts.Plan) error {
	if user := c.Permit.User; r.UserID != nil && user != "" && string(r.UserID) != user {
		return errs.Newf(errs.PreconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", r.UserID, user)
	}
	err := c.mayUseKey(Write, r.Message.Exchange, r.Message.Key)
	for i := 0; err == nil && i < len(r.MoreKeys); i++ {
		err = c.mayUseKey(Write, r.Message.Exchange, r.MoreKeys[i])
	}
	return err
}

// MarkOwner is the user to whom a client's dedupe ids and producers belong, so that nobody can have
// another's messages dropped as resends. It is empty for guest and for the node's own clients.
func (c *Rights) MarkOwner() string {
	if c.Permit.Allows == nil {
		return ""
	}
	return c.Permit.User
}

// Readdress lets a service that answers through the default exchange, as AMQP's do, reach an asker that listens to a topic.
// An address that the service may not use is left to name a queue. To refuse it would let an asker close the service's channel.
func (c *Rights) Readdress(tx *store.Tx, msg *message.Message) {
	v := c.vhost
	name, key := message.ReplyTarget(msg.Key)
	if exchange := v.Table.Exchanges[name]; exchange == nil || exchange.Spec.Internal || v.Queues[msg.Key] != nil || !c.MayReach(name, key) {
		return
	}
	if address, remote := message.ParseSiteAddress(msg.Key); !remote || replyto.Sealed(tx, v.Name, address) {
		msg.Exchange, msg.Key = name, key
	}
}

// MayBeAnswered reports whether a client has a right to the reply address that it gives.
// Otherwise it could have any queue written to, by asking a question.
func (c *Rights) MayBeAnswered(r *vhosts.Plan) bool {
	if address, passedOn := message.ParseSiteAddress(string(r.ReplyTo)); passedOn {
		return replyto.Sealed(r.Tx, r.Host.Name, address)
	}
	if c.Permit.Allows == nil {
		return true
	}
	if exchange, key := message.ReplyTarget(string(r.ReplyTo)); exchange != "" {
		return c.MayReach(exchange, key) || c.MayListen(exchange, key) == nil
	}
	return c.allowed(Read, string(r.ReplyTo)) || c.allowed(Write, vhosts.DefaultExchangeName)
}
