package graph

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// View is what the topology declares at one site, by exchange.
type View struct {
	member bool // the topology has the site

	Types    map[Resource]string
	Dropping map[Resource]bool // it has unrouted = "drop"
	Queues   map[Resource]bool
	FanOuts  map[Resource]*topology.FanOut
	Bindings map[Resource]*BindingSet
	Shovels  map[Resource][]*topology.Shovel
	LeadsOn  map[Resource]bool // another exchange is bound to it

	Federated map[string]int // how many of a vhost's exchanges have a fan-out
	Shared    []topology.SharedQueue
	Vhosts    []string
	Lanes     []topology.Lane
	Outgoing  []topology.Shovel
}

func newView(part *topology.SiteConfig) *View {
	v := &View{
		Types: map[Resource]string{}, FanOuts: map[Resource]*topology.FanOut{}, Bindings: map[Resource]*BindingSet{},
		Shovels: map[Resource][]*topology.Shovel{}, LeadsOn: map[Resource]bool{}, Queues: map[Resource]bool{},
		Dropping: map[Resource]bool{}, Vhosts: part.Vhosts, Lanes: part.Lanes, Outgoing: part.Shovels,
		Federated: map[string]int{}, Shared: part.SharedQueues,
	}
	for _, e := range part.Exchanges {
		v.Types[Resource{Vhost: e.Vhost, Name: e.Name}] = e.Type
		if e.DropUnrouted {
			v.Dropping[Resource{Vhost: e.Vhost, Name: e.Name}] = true
		}
	}
	for _, q := range part.Queues {
		v.Queues[Resource{Vhost: q.Vhost, Name: q.Name}] = true
	}
	for _, fanOut := range part.FanOuts {
		v.FanOuts[Resource{Vhost: fanOut.Vhost, Name: fanOut.Exchange}] = fanOut
		v.Federated[fanOut.Vhost]++
	}
	for _, each := range part.Bindings {
		source := Resource{Vhost: each.Vhost, Name: each.Source}
		if v.Bindings[source] == nil {
			v.Bindings[source] = NewBindingSet(v.TypeOf(source))
		}
		if match.ChoosesOne(v.TypeOf(source)) {
			continue // only that site knows which binding wins, so others treat these as they do its clients' bindings
		}
		v.Bindings[source].Add(bindingSpec(each))
		v.LeadsOn[source] = v.LeadsOn[source] || each.ToExchange
	}
	for i := range part.Shovels {
		if rule := &part.Shovels[i]; rule.FromQueue == "" {
			source := Resource{Vhost: rule.Vhost, Name: rule.FromExchange}
			v.Shovels[source] = append(v.Shovels[source], rule)
		}
	}
	return v
}

// TypeOf gives the type of an exchange, or "" if the site has none of that name.
func (v *View) TypeOf(exchange Resource) string {
	return cmp.Or(v.Types[exchange], match.StandardType(exchange.Name))
}

// BindingSet is some of the bindings of one exchange at another site. A nil set is empty.
type BindingSet struct {
	exchangeType string
	index        *routing.Index[*routing.BindingSpec]
	Specs        []*routing.BindingSpec
	Everything   bool // there are too many to list
}

// NewBindingSet makes an empty set for an exchange of the given type.
func NewBindingSet(exchangeType string) *BindingSet {
	return &BindingSet{exchangeType: exchangeType, index: routing.NewIndex[*routing.BindingSpec](exchangeType)}
}

// Add puts a binding in the set.
func (s *BindingSet) Add(spec routing.BindingSpec) {
	s.Specs = append(s.Specs, &spec)
	s.index.Add(&spec, &spec)
}

// Find reports whether the message matches a binding that passes the test.
func (s *BindingSet) Find(plan *vhosts.Plan, test func(*routing.BindingSpec) bool) bool {
	return s != nil && plan.AnyKey(func(key string) bool {
		return s.index.Find(key, plan, func(spec *routing.BindingSpec) bool { return spec.Accepts(s.exchangeType, plan) && test(spec) })
	})
}

// Wants reports whether the message may match any binding of the set.
func (s *BindingSet) Wants(plan *vhosts.Plan) bool {
	return s != nil && s.Everything || s.Find(plan, func(*routing.BindingSpec) bool { return true })
}

// DropsUnrouted reports whether the message has met an exchange with unrouted = "drop".
func (v *View) DropsUnrouted(plan *vhosts.Plan) bool {
	return slices.ContainsFunc(plan.Exchanges, func(name string) bool { return v.Dropping[Resource{Vhost: plan.Vhost(), Name: name}] })
}

// CarriesAway reports whether the filters of some federation from the exchange accept the message.
func (v *View) CarriesAway(exchange Resource, plan *vhosts.Plan) bool {
	fanOut := v.FanOuts[exchange]
	return fanOut != nil && len(fanOut.Route(plan.Message.Key, plan)) > 0
}
