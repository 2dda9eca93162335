package fanout

import (
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
)

// DestinationPlace stands, in a federation's keys, for each site that the rule leads to.
const DestinationPlace = "{to}"

// destinationKey is one of a rule's patterns, cut at its {to}.
//
// It finds the destinations by looking for their names in a routing key. Filling in every
// name instead would take memory for each pair of origin and destination.
type destinationKey struct {
	rule          int
	before, after string
}

// loose is a pattern that matches at least what this one does for any site.
func (k destinationKey) loose() string {
	return strings.Join(patternWords(k.before+DestinationPlace+k.after), ".")
}

// sites appends the sites for which the pattern matches a routing key.
func (k destinationKey) sites(all *network.Sites, key string, found []int) []int {
	// The name may share its first and last words with other text, and may itself hold dots.
	lead := k.before[strings.LastIndexByte(k.before, '.')+1:]
	trail, _, _ := strings.Cut(k.after, ".")
	for rest, more := key, true; more; _, rest, more = strings.Cut(rest, ".") {
		text, leads := strings.CutPrefix(rest, lead)
		for end := 0; leads && end <= min(len(text), all.LongestName+len(trail)); end++ {
			if end < len(text) && text[end] != '.' {
				continue
			}
			name, trails := strings.CutSuffix(text[:end], trail)
			if site, known := all.Index(name); trails && known && match.Topic(k.before+name+k.after, key) {
				found = append(found, site)
			}
		}
	}
	return found
}

// Destinations returns the sites to which a rule's keys let a message go. It is nil if there are none.
func (g *Graph) Destinations(rule int, origin, key string) (sites network.SiteSet) {
	r := g.rules[rule]
	if r.Keys == nil {
		return r.To
	}
	for _, pattern := range r.Keys {
		before, after, names := strings.Cut(field.ExpandSite(pattern, origin), DestinationPlace)
		if !names && match.Topic(before, key) {
			return r.To
		} else if names {
			sites = sites.Union(g.sites.NewSet(destinationKey{before: before, after: after}.sites(g.sites, key, nil)...))
		}
	}
	if !sites.Overlaps(r.To) {
		return nil
	}
	return sites.Intersection(r.To)
}
