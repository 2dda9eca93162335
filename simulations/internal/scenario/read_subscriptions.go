package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const maxSubscriptionBytes = 248

func (r *reader) readSubscription(entry tomlfile.Value) {
	if !entry.Table("name", "vhost", "exchange", "topic", "member") {
		return
	}
	s := &oracle.Subscription{Vhost: vhost(entry)}
	name, named := entry.Require("name", `"audit"`).Text()
	exchange, found := entry.Require("exchange", `"events"`).Text()
	s.Name, s.Exchange = name, exchange
	s.Topic, _ = entry.Require("topic", `"orders.#"`).Text()
	switch {
	case !named || !found:
		return
	case name == "" || len(name) > maxSubscriptionBytes || len(s.Topic) > maxKeyBytes:
		entry.Report(fmt.Sprintf("a subscription's name has 1 to %d bytes, and its topic at most %d", maxSubscriptionBytes, maxKeyBytes), "change their length")
	case slices.ContainsFunc(r.Subscriptions, func(other *oracle.Subscription) bool { return other.Queue("") == s.Queue("") }):
		entry.Get("name").Report("another subscription has this name", "choose another")
	}
	members := entry.Get("member").List()
	if len(members) == 0 {
		entry.Report("a subscription is made by its members, and this has none", "add a [[subscription.member]]")
	}
	for _, member := range members {
		r.readMember(member, s)
	}
	r.Subscriptions = append(r.Subscriptions, s)
	for _, judge := range r.oracles {
		if len(s.Sites) > 0 && !slices.Equal(s.Sites, judge.Joined(oracle.Place{Site: s.Sites[0], Vhost: s.Vhost, Name: s.Exchange})) {
			entry.Report("the checkers cannot follow a subscription through a change of the sites that it spans", `remove it, or the "apply" fault`)
		}
		judge.Subscribe(s)
	}
}

// readMember makes a consumer for each of a member's stays.
func (r *reader) readMember(entry tomlfile.Value, s *oracle.Subscription) {
	if !entry.Table("at", "stay", "away", "rate", "start", "for", "protocol") {
		return
	}
	window, stops := r.window(entry), entry.Require("at", `["north", "south"]`).List()
	stay, away := positiveDuration(entry.Get("stay")), positiveDuration(entry.Get("away"))
	protocol, _ := entry.Get("protocol").Choice("amqp", "amqp10")
	if protocol == "amqp10" && strings.Contains(s.Name, "|") {
		entry.Get("protocol").Report(`AMQP 1.0 cannot name a subscription that has "|" in its name`, "rename it")
	}
	if len(stops) > 1 {
		entry.Require("stay", `"10m"`)
	} else {
		refuse(entry, "on a member that stays at one site", "stay", "away")
	}
	for i, stop := range stops {
		site, ok := r.memberSite(stop, s)
		start := window.Start + min(time.Duration(i), r.Duration/max(stay+away, 1)+1)*(stay+away)
		if start >= min(window.End(), r.Duration) {
			stop.Report("the member would come here after its time, or the run, has ended", "shorten its stays")
			return
		}
		visit := Window{Start: start, For: Forever}
		if window.For < Forever {
			visit.For = window.End() - start
		}
		if i < len(stops)-1 {
			visit.For = min(visit.For, stay)
		}
		if ok {
			r.Consumers = append(r.Consumers, Consumer{Window: visit, Queue: s.Queue(site), Interval: interval(entry.Get("rate")), Joins: s, AMQP10: protocol == "amqp10"})
		}
	}
}

// memberSite reads one stop of a member's way. The first of all decides which sites the subscription spans.
func (r *reader) memberSite(stop tomlfile.Value, s *oracle.Subscription) (site string, ok bool) {
	sites, _ := r.sites(stop)
	if len(sites) != 1 {
		if len(sites) > 1 {
			stop.Report("a member is at one site at a time", "name one site, or list those that it visits")
		}
		return "", false
	}
	exchange := oracle.Place{Site: sites[0], Vhost: s.Vhost, Name: s.Exchange}
	if s.Sites == nil {
		s.Sites = r.Oracle.Joined(exchange)
	}
	switch {
	case !r.Oracle.HasExchange(exchange):
		stop.Report(fmt.Sprintf("the topology has no exchange %s at %s", tomlfile.Quote(s.Exchange), sites[0]), "declare it there, or correct the name")
	case !slices.Contains(s.Sites, sites[0]):
		stop.Report(fmt.Sprintf("no federation of %s joins %s to the first member's site", tomlfile.Quote(s.Exchange), sites[0]), "federate it, or move the member")
	default:
		return sites[0], true
	}
	return "", false
}
