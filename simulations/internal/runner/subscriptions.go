package runner

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
)

func (r *run) subscriptionsAt(site, vhost string) (queues []string) {
	for _, s := range r.Subscriptions {
		if s.Vhost == vhost && slices.Contains(s.Sites, site) {
			queues = append(queues, s.Queue(site).Name)
		}
	}
	return queues
}

// noteListings keeps what the sites say of each subscription now. The result tests that against the readout, once that is over.
func (r *run) noteListings() (compare func()) {
	listings := make([]map[string]check.Listing, len(r.Subscriptions))
	for i, s := range r.Subscriptions {
		listings[i] = map[string]check.Listing{}
		for site, status := range r.monitor.statuses {
			if status == nil {
				continue
			}
			for _, listed := range status.Subscriptions {
				if listed.Vhost == s.Vhost && listed.Name == s.Name {
					listings[i][site] = check.Listing{Topic: listed.Topic, Members: listed.Members, Pending: listed.Pending}
				}
			}
		}
	}
	return func() {
		for i, s := range r.Subscriptions {
			var failures []check.Failure
			r.journal.Write(func(time.Duration) { failures = check.Listings(s, listings[i], r.journal.Arrivals) })
			r.report(failures)
		}
	}
}
