package graph

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// SetsRetained reports whether a message sets a value of an exchange. Every site wants that, for the subscribers still to come.
func SetsRetained(exchange Resource, plan *vhosts.Plan) bool {
	return plan.Revision.Number != 0 && exchange.Name == plan.Message.Exchange
}

// MarkSites marks the sites that the legs go to, but for those in except.
func MarkSites(marked map[string]bool, legs []topology.Leg, except map[string]bool) {
	for _, leg := range legs {
		for _, site := range leg.Sites {
			if !except[site] {
				marked[site] = true
			}
		}
	}
}

// Reaches reports whether any leg goes to a site.
func Reaches(legs []topology.Leg, site string) bool {
	return slices.ContainsFunc(legs, func(leg topology.Leg) bool { return slices.Contains(leg.Sites, site) })
}

// LazyFields decodes properties only if a selector asks.
type LazyFields struct {
	Encoded []byte
	decoded *props.Properties
}

// Field gives a selector a header or a property.
func (f *LazyFields) Field(name string) any {
	if f.decoded == nil {
		decoded, _ := props.Decode(f.Encoded) // checked when it was routed
		f.decoded = &decoded
	}
	return f.decoded.Field(name)
}

// ShovelTakes reports whether a shovel from an exchange of the given type takes the message.
func ShovelTakes(rule *topology.Shovel, exchangeType string, plan *vhosts.Plan) bool {
	return rule.FromAll || plan.AnyKey(func(key string) bool { return match.Key(exchangeType, rule.FromKey, key) })
}

// TakesPart reports whether a site is one of those that share a queue.
func TakesPart(shared *topology.SharedQueue, site string) bool {
	_, found := slices.BinarySearch(shared.Sites, site)
	return found
}
