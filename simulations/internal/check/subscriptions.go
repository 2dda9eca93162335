package check

import (
	"fmt"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// Listing is what one site says of a subscription.
type Listing struct {
	Topic            string
	Members, Pending int64
}

// Listings requires each site of a subscription to have listed it, before the readout,
// with no members and with as many messages as the readout then found at all of them.
func Listings(s *oracle.Subscription, listed map[string]Listing, arrivals []journal.Arrival) []Failure {
	want := Listing{Topic: s.Topic}
	for i := range arrivals {
		if a := &arrivals[i]; a.Readout && a.Place == s.Queue(a.Place.Site) {
			want.Pending++
		}
	}
	var wrong tally
	for _, site := range s.Sites {
		if got, ok := listed[site]; !ok {
			wrong.add(func() string { return fmt.Sprintf("%s does not list %q", site, s.Name) })
		} else if got != want {
			wrong.add(func() string { return fmt.Sprintf("%s lists %q as %+v, not %+v", site, s.Name, got, want) })
		}
	}
	return wrong.failures("subscriptions", "sites that list a subscription wrongly: %d")
}
