package runner

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/workload"
)

func (r *run) subscriptionsAt(site, vhost string) (queues []string) {
	for _, s := range r.Subscriptions {
		if s.Vhost == vhost && slices.Contains(s.Sites, site) {
			queues = append(queues, s.Queue(site).Name)
		}
	}
	return queues
}

// awaitSubscriptions notes when all sites have heard of the subscriptions. From then on publishers
// no longer wait for theirs, so that a site which is wiped or restored takes messages before it has caught up.
func (r *run) awaitSubscriptions(ctx context.Context) {
	for _, s := range r.Subscriptions {
		for _, site := range s.Sites {
			if !workload.AwaitSubscription(ctx, s.Queue(site), r.sites[site].dial) {
				return
			}
		}
	}
	r.journal.Write(func(time.Duration) { r.journal.Established = true })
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
