package broker

import (
	"strings"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// SetLimits replaces the limits of the node and of its vhosts. What is already over one stays. Call it again when there are new vhosts.
func (b *Broker) SetLimits(tx *store.Tx, node quota.Limits, ofVhost func(name string) quota.Limits) {
	b.quota.SetLimits(tx, node, ofVhost)
	for _, host := range b.vhosts {
		host.resumeDeliveries(tx)
	}
}

// Share is how many the client's vhost may have of something that a front end limits for the whole node.
func (c *Client) Share(limit, usedByOthers int) (share int) {
	c.broker.store.Update(func(*store.Tx) { share = c.broker.quota.Share(limit, usedByOthers) })
	return share
}

// Admit is Connect for a client that the limit on connections may refuse.
func (b *Broker) Admit(vhostName string) (*Client, error) { return b.connect(vhostName, true) }

// OpenChannel is NewSession for a session that the client asks for, and that counts against the limit on channels.
func (c *Client) OpenChannel(id int) (session *Channel, err error) {
	c.broker.store.Update(func(*store.Tx) {
		if err = c.vhost.quota.Admit(quota.Channels, 1); err == nil {
			session = c.newChannelLocked(id)
			if session.counted = !session.closed; session.counted {
				c.vhost.quota.Count(quota.Channels, 1)
			}
		}
	})
	return session, err
}

// MaxBodyBytes is the largest body that the client may publish now.
func (c *Client) MaxBodyBytes() int { return c.vhost.quota.MaxBodyBytes() }

// CheckSize refuses a body past that limit, so that a front end need not read it.
func (c *Client) CheckSize(bodyBytes uint64) (err error) {
	if bodyBytes > uint64(c.MaxBodyBytes()) {
		c.broker.store.Update(func(*store.Tx) { err = c.vhost.quota.RefuseSize(bodyBytes) })
	}
	return err
}

// weightOf is how many bindings one counts for, since each word of its key and each argument takes memory.
func weightOf(key, identity string) int64 {
	return int64(1 + strings.Count(key, ".")/16 + len(identity)/1024)
}

// admitBinding lets a binding that exists be made again.
func (v *vhost) admitBinding(spec routing.BindingSpec) error {
	if v.exchanges[spec.Source].outgoing[spec.Identity()] != nil {
		return nil
	}
	return v.quota.Admit(quota.Bindings, weightOf(spec.Key, spec.Identity()))
}

// Usages lists the limits that apply, and how much of each is used.
func (b *Broker) Usages(tx *store.Tx) []quota.Usage { return b.quota.Usages(tx) }
