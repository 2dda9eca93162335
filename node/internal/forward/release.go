package forward

import (
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// IsWork reports whether Release would keep a message.
func (f *Forwarder) IsWork(delivery federation.Delivery) bool {
	a := &f.arrival
	return a.Decode(delivery) == nil &&
		(a.Header.Moved || slices.ContainsFunc(a.Header.Homes, func(home header.Stop) bool { return home.Site == delivery.To }))
}

// Release takes back a message whose destination was retired. Work goes to another
// site or is parked. A federated copy was for that site alone, and is only counted.
func (f *Forwarder) Release(tx *store.Tx, delivery federation.Delivery) (kept bool) {
	a := &f.arrival
	if a.Decode(delivery) != nil || delivery.Lane == federation.SignalLane {
		return false
	}
	// It may have reached the retired site before that was lost.
	a.Message.Seen = a.Message.Seen || delivery.To != federation.Anywhere
	if kept = a.Header.Moved; kept {
		f.reassign(tx, delivery, &a.Header, a.Message)
	}
	for _, home := range a.Header.Homes {
		if home.Site == delivery.To {
			work := a.Header.AsWork(home.Name)
			msg := a.Message
			msg.RoutingHeader = work.Append(nil)
			f.reassign(tx, delivery, work, msg)
			kept = true
		}
	}
	return kept
}

func (f *Forwarder) reassign(tx *store.Tx, delivery federation.Delivery, hdr *header.Header, msg message.Message) {
	if f.shovels.SendAgain(tx, delivery.Lane, msg, delivery.Born) {
		return
	}
	if site, _ := f.here.Nearest(tx, f.successors(hdr, delivery.Lane)); site != "" {
		f.here.Send(tx, delivery.Lane, []string{site}, msg, delivery.Born)
		return
	}
	f.here.Park(tx, delivery, "its destination or its rule left the topology", msg)
}

// successors lists the sites that may have the work which was on its way to a retired site's queue.
func (f *Forwarder) successors(hdr *header.Header, lane string) (sites []string) {
	switch header.LaneKind(lane) {
	case header.ReplyLane:
		return nil
	case header.SubscriptionLane:
		return []string{f.here.Name}
	}
	queue := graph.Resource{Vhost: hdr.Vhost, Name: hdr.Queue}
	for _, shared := range f.here.Graph.Config.SharedQueues {
		if (graph.Resource{Vhost: shared.Vhost, Name: shared.Name}) == queue {
			sites = append(sites, shared.Sites...)
		}
	}
	if len(sites) > 0 || slices.Contains(hdr.Shovels, header.Stop{Site: f.here.Name, Name: lane}) {
		return sites
	}
	// The queue was shared between the retired site and one other.
	if f.here.View(f.here.Name).Queues[queue] {
		return []string{f.here.Name}
	}
	for _, site := range f.here.Graph.Sites() {
		if f.here.View(site.Name).Queues[queue] {
			sites = append(sites, site.Name)
		}
	}
	if len(sites) > 1 {
		return nil // nothing says which of them it was
	}
	return sites
}
