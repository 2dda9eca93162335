// Package status is the one model of how a site is doing: its figures, its problems, and the catalogue of problem codes.
// Package admin fills it in. The HTTP APIs, the metrics, the console and the command line only display it.
//
// A problem is identified by its Code, Site and Subject. Its message is for people, and nothing may parse it.
// JSON field names and codes are a public interface.
package status

import "github.com/ferrymq/ferry/federation"

// Standalone is the site name of a broker that has no topology.
const Standalone = "standalone"

// Status is a site as it sees itself and the network. It is what `ferry status --json` prints.
type Status struct {
	Site    string `json:"site"`
	Network string `json:"network"` // empty for a stand-alone broker
	federation.Status
	Replication
	Listeners      Listeners      `json:"listeners"`
	Queues         []Queue        `json:"queues"`
	Subscriptions  []Subscription `json:"subscriptions"`
	Transforms     []Transform    `json:"transforms"`
	Retained       int64          `json:"retained"`        // values that the exchanges keep
	Parked         int64          `json:"parked"`          // messages that wait for `ferry parked`
	Discarded      int64          `json:"discarded"`       // parked messages that an operator has deleted
	Unrouted       int64          `json:"unrouted"`        // messages that went nowhere by design, and were not parked
	ParkedDropped  int64          `json:"parked_dropped"`  // parked messages that were dropped to make room
	CatchUpMissed  int64          `json:"catch_up_missed"` // the count of catch-up-incomplete
	OutsideWaiting int64          `json:"outside_waiting"` // taken from outside brokers, and waiting for room in their lanes
	Damaged        Damaged        `json:"damaged"`
	DiskBytes      int64          `json:"disk_bytes"`
	Limits         []Limit        `json:"limits"`
	Process        Process        `json:"process"`
}

// Empty returns a status whose lists are empty and not nil, so that its JSON has no nulls.
func Empty(site, network string) Status {
	return Status{Site: site, Network: network, Queues: []Queue{}, Subscriptions: []Subscription{}, Transforms: []Transform{}, Limits: []Limit{}, Status: federation.Status{
		Sites: []federation.SiteStatus{}, Links: []federation.LinkStatus{}, Backlogs: []federation.Backlog{},
		Relayed: []federation.Backlog{}, Arrivals: []federation.Arrivals{}, Problems: []federation.Problem{},
	}}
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

// Queue is one queue at one moment.
type Queue struct {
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

// Limit is one limit and its use, in bytes, a count, or messages a second.
type Limit struct {
	Vhost   string  `json:"vhost"` // empty for the node as a whole
	Name    string  `json:"name"`
	Used    float64 `json:"used"`
	Limit   float64 `json:"limit"`
	Source  string  `json:"source"`  // "default", "topology", "settings" or "operator"
	Reached bool    `json:"reached"` // it is used up, or has held something back in the last ten seconds
	Hits    int64   `json:"hits"`    // how often it has held something back since the node started
}

// Damaged counts the messages that a site has lost to a damaged disk, other than on lanes.
type Damaged struct {
	Queued   int64 `json:"queued"` // also of queues that are gone
	Parked   int64 `json:"parked"`
	Retained int64 `json:"retained"`
}

// Subscription is a shared subscription, over all the sites that have it.
type Subscription struct {
	Vhost    string             `json:"vhost"`
	Name     string             `json:"name"`
	ID       string             `json:"id"` // its name and filter, which stands for the name wherever that has several
	Exchange string             `json:"exchange"`
	Topic    string             `json:"topic"`
	Selector string             `json:"selector,omitempty"`
	Durable  bool               `json:"durable"`
	Members  int64              `json:"members"`
	Pending  int64              `json:"pending"` // not yet acknowledged; one that is between two sites shows as backlog instead
	Sites    []SubscriptionSite `json:"sites"`   // those with members or messages
}

// SubscriptionSite is one site's part of a subscription, as it last reported.
type SubscriptionSite struct {
	Site      string `json:"site"`
	Members   int64  `json:"members"`
	Pending   int64  `json:"pending"`
	Reachable bool   `json:"reachable"` // if not, the counts may be old
}
