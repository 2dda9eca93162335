package node

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/bridge"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/store"
)

// Subscription is a shared subscription, over all the sites that have it.
type Subscription struct {
	Vhost    string             `json:"vhost"`
	Name     string             `json:"name"`
	Exchange string             `json:"exchange"`
	Topic    string             `json:"topic"`
	Durable  bool               `json:"durable"`
	Members  int64              `json:"members"`
	Pending  int64              `json:"pending"` // not yet acknowledged; one that is between two sites shows as backlog instead
	Sites    []SubscriptionSite `json:"sites"`   // those with members or messages
}

// SubscriptionSite is one site's part of a subscription, as it last said.
type SubscriptionSite struct {
	Site      string `json:"site"`
	Members   int64  `json:"members"`
	Pending   int64  `json:"pending"`
	Reachable bool   `json:"reachable"` // if not, the counts may be old
}

func (n *Node) subscriptionRoutes() []httpapi.Route {
	return []httpapi.Route{
		httpapi.NewRoute("GET /api/v1/subscriptions", auth.Monitor, httpapi.JSON(func(*http.Request) (any, error) {
			return map[string]any{"subscriptions": n.Status().Subscriptions}, nil
		})),
	}
}

// reportSubscriptions adds the subscriptions and the retained values to a status.
func (n *Node) reportSubscriptions(tx *store.Tx, status *Status, problem raise) {
	status.Subscriptions = []Subscription{}
	for _, here := range n.broker.Subscriptions(tx) {
		var parts []bridge.SitePart
		var clashes []bridge.Clash
		if n.bridge != nil {
			parts, clashes = n.bridge.Elsewhere(tx, here.Vhost, here.Name)
		}
		if here.Members+here.Pending > 0 {
			parts = append(parts, bridge.SitePart{Site: status.Site, Members: int64(here.Members), Pending: int64(here.Pending), Reachable: true})
		}
		slices.SortFunc(parts, func(a, b bridge.SitePart) int { return cmp.Compare(a.Site, b.Site) })
		whole := Subscription{Vhost: here.Vhost, Name: here.Name, Exchange: here.Exchange, Topic: here.Topic, Durable: here.Durable, Sites: []SubscriptionSite{}}
		for _, part := range parts {
			whole.Members, whole.Pending, whole.Sites = whole.Members+part.Members, whole.Pending+part.Pending, append(whole.Sites, SubscriptionSite(part))
		}
		status.Subscriptions = append(status.Subscriptions, whole)
		for _, clash := range clashes {
			problem("subscription-clash", "subscription %q was also made at %s, for topic %q of exchange %q; topic %q of %q keeps the name, "+
				"the other's members were cancelled, and its messages are parked where they were",
				here.Name, clash.Site, clash.Lost.Topic, clash.Lost.Exchange, here.Topic, here.Exchange).
				Subject = federation.Subject{Peer: clash.Site, Vhost: here.Vhost, Name: here.Name}
		}
	}
	if n.bridge != nil {
		if missed := n.bridge.Missed(tx); missed > 0 {
			problem("catch-up-incomplete", "%s was wiped or restored, and could not keep %s that it took before it caught up; "+
				"the bindings and subscriptions that it had forgotten did not get those", status.describeSelf(), counted(int64(missed), "message"))
		}
	}
	var unretained int64
	if status.Retained, unretained = n.broker.RetainedCounts(tx); unretained > 0 {
		problem("retained-full", "%s has delivered but not retained %s from other sites, for lack of room; clear some, or give them an expiry", status.describeSelf(), counted(unretained, "value"))
	}
}
