package node

import (
	"fmt"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/connector"
	"github.com/ferrymq/ferry/store"
)

// standaloneName stands for the site of a broker that has no topology.
const standaloneName = "standalone"

// Status is a site as it sees itself and the network. It is what `ferry status --json` prints.
type Status struct {
	Site    string `json:"site"`
	Network string `json:"network"` // empty for a stand-alone broker
	federation.Status
	Listeners      Listeners      `json:"listeners"`
	Queues         []QueueStatus  `json:"queues"`
	Subscriptions  []Subscription `json:"subscriptions"`
	Retained       int64          `json:"retained"`        // values that the exchanges keep
	Parked         int64          `json:"parked"`          // messages that wait for `ferry parked`
	Discarded      int64          `json:"discarded"`       // parked messages that an operator has deleted
	Unrouted       int64          `json:"unrouted"`        // messages that went nowhere by design, and were not parked
	ParkedDropped  int64          `json:"parked_dropped"`  // parked messages that were dropped to make room
	OutsideWaiting int64          `json:"outside_waiting"` // taken from outside brokers, and waiting for room in their lanes
	Damaged        Damaged        `json:"damaged"`
	DiskBytes      int64          `json:"disk_bytes"`
	Limits         []LimitStatus  `json:"limits"`
	Process        ProcessStatus  `json:"process"`
}

// Listeners are the addresses that a node has bound. One that is off is empty.
type Listeners struct {
	Link   string `json:"link"`
	AMQP   string `json:"amqp"`
	AMQPS  string `json:"amqps"`
	MQTT   string `json:"mqtt"`
	MQTTS  string `json:"mqtts"`
	STOMP  string `json:"stomp"`
	STOMPS string `json:"stomps"`
	HTTP   string `json:"http"`
	HTTPS  string `json:"https"`
}

// QueueStatus is one queue at one moment.
type QueueStatus struct {
	Vhost      string `json:"vhost"`
	Name       string `json:"name"`
	Ready      int    `json:"ready"`
	Waiting    int    `json:"waiting"` // came from other sites, and wait for room under the queue's limit
	Delayed    int    `json:"delayed"` // not yet due
	Unacked    int    `json:"unacked"`
	Consumers  int    `json:"consumers"`
	Bytes      int64  `json:"bytes"`
	Expired    int64  `json:"expired"`    // dropped or dead-lettered for their age
	Overflowed int64  `json:"overflowed"` // dropped or dead-lettered to keep within a limit
	Discarded  int64  `json:"discarded"`  // rejected by a consumer, or past the delivery limit
	Refused    int64  `json:"refused"`    // refused to their publishers, because the queue was full
	Damaged    int64  `json:"damaged"`    // lost to a damaged disk
}

// Status reports the site's state. It never waits for the network; Survey adds what other sites say.
func (n *Node) Status() Status {
	status := n.siteStatus()
	status.Process = processStatus()
	return status
}

// siteStatus leaves out the figures of the process, which take several system calls and which no problem depends on.
func (n *Node) siteStatus() Status {
	health := n.store.Health()
	status := Status{Site: standaloneName, Listeners: n.listeners, Queues: []QueueStatus{}, DiskBytes: health.DiskBytes}
	if n.member != nil {
		status.Site, status.Network, status.Status = n.member.Site(), n.member.Current().Topology.Network(), n.member.Status()
	} else {
		status.Status = federation.Status{
			Sites: []federation.SiteStatus{}, Links: []federation.LinkStatus{}, Backlogs: []federation.Backlog{},
			Relayed: []federation.Backlog{}, Arrivals: []federation.Arrivals{}, Problems: []federation.Problem{},
		}
	}
	problem := status.problem
	n.reportDisk(health, problem)
	if health.Waiting > diskStalledAfter {
		problem("disk-stalled", "a write to the disk has not returned, so nothing is confirmed").ForSeconds = health.Waiting.Seconds()
	}
	n.store.Update(func(tx *store.Tx) {
		n.reportParked(tx, &status)
		status.OutsideWaiting = connector.Waiting(tx)
		n.reportDeadLetters(tx, problem)
		status.Limits = n.reportLimits(tx, status.describeSelf(), problem)
		n.reportSubscriptions(tx, &status, problem)
		for _, q := range n.broker.Queues(tx) {
			subject := federation.Subject{Vhost: q.Vhost, Queue: q.Name}
			if q.Missing {
				problem("queue-missing", "a client has deleted queue %q, which the topology declares; declare it again, or restart the node", q.Name).Subject = subject
				continue
			}
			if q.TypePending {
				problem("queue-type-pending", "queue %q keeps its old type and options until it is empty and has no consumers", q.Name).Subject = subject
			}
			if q.Waiting > 0 {
				problem("queue-full", "queue %q is full, with %s from other sites waiting behind it", q.Name, counted(q.Waiting, "message")).Subject = subject
			}
			status.Queues = append(status.Queues, QueueStatus{
				Vhost: q.Vhost, Name: q.Name, Ready: q.Ready, Waiting: q.Waiting, Delayed: q.Delayed, Unacked: q.Unacked, Consumers: q.Consumers, Bytes: q.Bytes,
				Expired: q.Expired, Overflowed: q.Overflowed, Discarded: q.Discarded, Refused: q.Refused, Damaged: q.Damaged,
			})
		}
		reportDamage(tx, &status, problem)
	})
	n.reportOutside(status.Queues, problem)
	n.reportAccess(problem)
	n.reportTrust(&status, problem)
	n.store.Update(func(tx *store.Tx) { n.date(tx, &status) })
	status.judge()
	return status
}

// raise adds a problem about this site, and returns it so that the caller can give its subject or its age.
// Other sites show the message too, so it names the site and never says "here".
type raise = func(code, format string, args ...any) *federation.Problem

func (s *Status) problem(code, format string, args ...any) *federation.Problem {
	s.Problems = append(s.Problems, federation.Problem{Code: code, Site: s.Site, Message: fmt.Sprintf(format, args...)})
	return &s.Problems[len(s.Problems)-1]
}

// describeSelf is how a problem's message names this site.
func (s *Status) describeSelf() string {
	if s.Network == "" {
		return "this node"
	}
	return s.Site
}

func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
