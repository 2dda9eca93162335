package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// collector builds one status. Each of its add methods reads one part of the node, and adds that part's figures and problems.
type collector struct {
	status.Status
	site *Site
}

// localStatus leaves out the figures of the process, which take several system calls and which no problem depends on.
func (s *Site) localStatus() status.Status {
	health := s.Store.Health()
	c := &collector{site: s, Status: status.Empty(s.Name(), s.Network())}
	c.Listeners, c.DiskBytes = s.Listeners, health.DiskBytes
	c.addFederation()
	c.addDisk(health)
	c.addQueues() // addDamage reads their counts
	s.Store.Update(func(tx *store.Tx) {
		c.addParked(tx)
		c.addDeadLetters(tx)
		c.addLimits(tx)
		c.addSubscriptions(tx)
		c.addDamage(tx)
		c.addTransforms(tx)
		c.OutsideWaiting = connector.Waiting(tx)
	})
	c.addConnectors()
	c.addCertificate()
	c.addIssuer()
	c.addTrust()
	if s.Member != nil {
		c.FindAbsences(s.Member.Current().Topology)
	}
	s.Store.Update(func(tx *store.Tx) {
		if s.onsets == nil {
			s.onsets = status.LoadOnsets(tx)
		}
		s.onsets.Date(tx, &c.Status)
	})
	if s.Member != nil {
		c.ExcuseAbsences(s.Member.Current().Topology)
	}
	c.Assess()
	return c.Status
}

func (c *collector) addFederation() {
	if member := c.site.Member; member != nil {
		c.Status.Status = member.Status()
	}
	if c.site.Replication != nil {
		c.AddReplication(c.site.Replication(), true)
	}
}

func (c *collector) addQueues() {
	for _, q := range c.site.Broker.Inventory.QueueStatuses() {
		subject := federation.Subject{Vhost: q.Vhost, Queue: q.Name}
		if q.Missing {
			c.Raise(status.QueueMissing, "a client has deleted queue %q, which the topology declares; declare it again, or restart the node", q.Name).Subject = subject
			continue
		}
		if q.TypePending {
			c.Raise(status.QueueTypePending, "queue %q keeps its old type and options until it is empty and has no consumers", q.Name).Subject = subject
		}
		if q.Waiting > 0 {
			c.Raise(status.QueueFull, "queue %q is full, with %s from other sites waiting behind it", q.Name, status.Counted(q.Waiting, "message")).Subject = subject
		}
		c.Queues = append(c.Queues, status.Queue{
			Vhost: q.Vhost, Name: q.Name, Ready: q.Ready, Waiting: q.Waiting, Delayed: q.Delayed, Unacked: q.Unacked, Consumers: q.Consumers, Bytes: q.Bytes,
			Expired: q.Expired, Overflowed: q.Overflowed, Discarded: q.Discarded, Refused: q.Refused, Damaged: q.Damaged,
		})
	}
}

func (c *collector) addParked(tx *store.Tx) {
	counts := c.site.parkingCounts(tx)
	c.Parked, c.Discarded, c.Unrouted, c.ParkedDropped = counts.Parked, counts.Discarded, counts.Unrouted, counts.Overflowed
	if counts.OverflowedLately > 0 {
		c.Raise(status.ParkedDropped, "%s dropped %s, because its space for them was full", c.Self(), status.Counted(counts.OverflowedLately, "parked message"))
	}
	if counts.Parked == 0 {
		return
	}
	sample := ""
	if newest, ok := c.site.parked.Newest(tx); ok {
		sample = fmt.Sprintf(" (the latest has key %q: %s)", newest.Key, newest.Reason)
	}
	c.Raise(status.MessagesParked, "%s", status.DescribeParked(counts.Parked, sample))
}

// addSubscriptions adds the subscriptions and the retained values.
func (c *collector) addSubscriptions(tx *store.Tx) {
	c.Subscriptions = []status.Subscription{}
	for _, here := range c.site.Broker.Vhosts.Subscriptions(tx) {
		var parts []subscription.SitePart
		if c.site.Forwarder != nil {
			parts = c.site.Forwarder.Subscriptions().Elsewhere(tx, here.Vhost, here.ID())
		}
		if here.Members+here.Pending > 0 {
			parts = append(parts, subscription.SitePart{Site: c.Site, Members: int64(here.Members), Pending: int64(here.Pending), Reachable: true})
		}
		slices.SortFunc(parts, func(a, b subscription.SitePart) int { return cmp.Compare(a.Site, b.Site) })
		whole := status.Subscription{Vhost: here.Vhost, Name: here.Name, ID: here.ID(), Exchange: here.Exchange, Topic: here.Topic, Selector: here.Where.String(), Durable: here.Durable, Sites: []status.SubscriptionSite{}}
		for _, part := range parts {
			whole.Members, whole.Pending, whole.Sites = whole.Members+part.Members, whole.Pending+part.Pending, append(whole.Sites, status.SubscriptionSite(part))
		}
		c.Subscriptions = append(c.Subscriptions, whole)
	}
	if c.site.Forwarder != nil {
		if c.CatchUpMissed = int64(c.site.Forwarder.Missed(tx)); c.CatchUpMissed > 0 {
			c.Raise(status.CatchUpIncomplete, "%s was wiped or restored, and could not keep %s that it took before it caught up; "+
				"the bindings and subscriptions that it had forgotten did not get those", c.Self(), status.Counted(c.CatchUpMissed, "message"))
		}
	}
	var unretained int64
	if c.Retained, unretained = c.site.Broker.Vhosts.Retention.Counts(tx); unretained > 0 {
		c.Raise(status.RetainedFull, "%s has delivered but not retained %s from other sites, for lack of room; clear some, or give them an expiry", c.Self(), status.Counted(unretained, "value"))
	}
}

// addConnectors needs the queues to have been added.
func (c *collector) addConnectors() {
	if c.site.Connectors == nil {
		return
	}
	for _, fault := range c.site.Connectors.Problems() {
		c.Raise(status.OutsideDown, "%s", fault.Text).Subject = federation.Subject{Lane: fault.Lane, Name: fault.Broker}
	}
	for _, q := range c.Queues {
		held := q.Ready + q.Waiting + q.Delayed + q.Unacked
		if held > 0 && q.Vhost == broker.DefaultVhost && strings.HasPrefix(q.Name, topology.StagingPrefix) && !c.site.Connectors.Empties(q.Name) {
			c.Raise(status.OutsideStranded, "queue %q holds %s for an outside broker whose shovel has left the topology; bring the shovel back, or empty the queue", q.Name, status.Counted(held, "message")).
				Subject = federation.Subject{Vhost: q.Vhost, Queue: q.Name}
		}
	}
}

// nearShare is the share of a limit at which the status starts to warn.
const nearShare = 0.9

func (c *collector) addLimits(tx *store.Tx) {
	for _, u := range c.site.Broker.Vhosts.Usages(tx) {
		name, of := u.Resource.String(), c.Self()
		source := c.site.Limits.Source(tx, u.Vhost, name)
		c.Limits = append(c.Limits, status.Limit{Vhost: u.Vhost, Name: name, Used: u.Used, Limit: u.Limit, Source: source, Reached: u.Reached, Hits: u.Hits})
		if u.Vhost != "" {
			of = fmt.Sprintf("vhost %q", u.Vhost)
		}
		limit, subject := strconv.FormatFloat(u.Limit, 'f', -1, 64), federation.Subject{Vhost: u.Vhost, Name: name}
		switch name {
		case "disk", "memory", "message_size":
			limit += " bytes"
		}
		if u.Reached {
			c.Raise(status.LimitReached, "%s has reached its %s limit of %s, so clients wait or are refused", of, name, limit).Subject = subject
		} else if u.Used >= nearShare*u.Limit {
			c.Raise(status.LimitNear, "%s uses %.0f of its %s limit of %s", of, u.Used, name, limit).Subject = subject
		}
	}
}
