package broker

import (
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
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

// OpenChannel is NewChannel for a channel that the client asks for, and that counts against the limit on channels.
func (c *Client) OpenChannel(id int) (channel *Channel, err error) {
	c.broker.store.Update(func(*store.Tx) {
		if err = c.vhost.quota.Admit(quota.Channels, 1); err == nil {
			channel = c.newChannelLocked(id)
			if channel.counted = !channel.closed; channel.counted {
				c.vhost.quota.Count(quota.Channels, 1)
			}
		}
	})
	return channel, err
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

// Usages lists the limits that apply, and how much of each is used.
func (b *Broker) Usages(tx *store.Tx) []quota.Usage { return b.quota.Usages(tx) }

// SetElsewhere says how to learn the bytes of a vhost that are in backlogs for other sites, or parked.
func (b *Broker) SetElsewhere(_ *store.Tx, bytes func(tx *store.Tx, vhost string) int64) {
	b.elsewhere = bytes
}

// measureDisk gives the bytes that a vhost has in its queues, and in its retained values, backlogs and parked messages.
func (b *Broker) measureDisk(tx *store.Tx, name string) (queued, other int64) {
	queued = b.engine.DeadLetterBytes(name)
	for _, q := range b.vhosts[name].queues {
		status := q.Status()
		queued += status.Bytes + status.DelayedBytes
	}
	if _, other = retained.Size(tx, name); b.elsewhere != nil {
		other += b.elsewhere(tx, name)
	}
	return queued, other
}

// RoomBytes is how much more the node may store: before the disk is full, or its limit on that is reached.
func (b *Broker) RoomBytes(*store.Tx) (room int64, known bool) { return b.quota.RoomBytes() }

// MayMove reports whether the disk has room to write a stored message anew. If not, the observer hears QueueHasRoom and QueueChanged when it has.
func (b *Broker) MayMove(tx *store.Tx, bytes int) bool { return b.quota.MayMove(tx, bytes) }

// MayAdd is MayMove for a copy that replaces nothing.
func (b *Broker) MayAdd(tx *store.Tx, bytes int) bool {
	return b.quota.MayWrite(tx, store.Write{Bytes: int64(bytes)})
}

// AtDiskLimit reports whether publishers wait for the disk limit of the node as a whole.
func (b *Broker) AtDiskLimit() (reached bool) {
	b.store.Update(func(*store.Tx) { reached = b.quota.AtDiskLimit() })
	return reached
}

// StarvedDeadLetters counts the dead letters that wait for room on the disk.
func (b *Broker) StarvedDeadLetters(*store.Tx) int64 { return b.engine.StarvedDeadLetters() }
