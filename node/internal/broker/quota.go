package broker

import (
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// SetLimits replaces the limits of the node and of its vhosts. What is already over one stays. Call it again when there are new vhosts.
func (b *Broker) SetLimits(tx *store.Tx, node quota.Limits, ofVhost func(name string) quota.Limits) {
	b.Vhosts.Quota.SetLimits(tx, node, ofVhost)
	for _, each := range b.pacers {
		each.resume(tx)
	}
}

// Share is how many the client's vhost may have of something that a front end limits for the whole node.
func (c *Client) Share(limit, usedByOthers int) (share int) {
	c.broker.store.Update(func(*store.Tx) { share = c.broker.Vhosts.Quota.Share(limit, usedByOthers) })
	return share
}

// Admit is Connect for a client that the limit on connections may refuse.
func (b *Broker) Admit(vhostName string) (*Client, error) { return b.connect(vhostName, true) }

// OpenChannel is NewChannel for a channel that the client asks for, and that counts against the limit on channels.
func (c *Client) OpenChannel(id int) (channel *Channel, err error) {
	c.broker.store.Update(func(*store.Tx) {
		if err = c.vhost.Quota.Admit(quota.Channels, 1); err == nil {
			channel = c.newChannelLocked(id)
			if channel.counted = !channel.closed; channel.counted {
				c.vhost.Quota.Count(quota.Channels, 1)
			}
		}
	})
	return channel, err
}

// MaxBodyBytes is the largest body that the client may publish now.
func (c *Client) MaxBodyBytes() int { return c.vhost.Quota.MaxBodyBytes() }

// CheckSize refuses a body past that limit, so that a front end need not read it.
func (c *Client) CheckSize(bodyBytes uint64) (err error) {
	if bodyBytes > uint64(c.MaxBodyBytes()) {
		c.broker.store.Update(func(*store.Tx) { err = c.vhost.Quota.RefuseSize(bodyBytes) })
	}
	return err
}
