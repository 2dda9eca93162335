package topology

import (
	"regexp"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

// destinationPlace stands, in a federation's keys, for each site that the rule leads to.
const destinationPlace = "{to}"

var misspeltDestinationMark = regexp.MustCompile(`(?i)\$?\{+\s*to\s*\}+`)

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
	return strings.Join(patternWords(k.before+destinationPlace+k.after), ".")
}

// sites appends the sites for which the pattern matches a routing key.
func (k destinationKey) sites(t *Topology, key string, found []int) []int {
	// The name may share its first and last words with other text, and may itself hold dots.
	lead := k.before[strings.LastIndexByte(k.before, '.')+1:]
	trail, _, _ := strings.Cut(k.after, ".")
	for rest, more := key, true; more; _, rest, more = strings.Cut(rest, ".") {
		text, leads := strings.CutPrefix(rest, lead)
		for end := 0; leads && end <= min(len(text), t.longestSiteBytes+len(trail)); end++ {
			if end < len(text) && text[end] != '.' {
				continue
			}
			name, trails := strings.CutSuffix(text[:end], trail)
			if site, known := t.siteIndex[name]; trails && known && match.Topic(k.before+name+k.after, key) {
				found = append(found, site)
			}
		}
	}
	return found
}

// destinationsOf returns the sites to which a rule's keys let a message go. It is nil if there are none.
func (t *Topology) destinationsOf(f *federation, origin, key string) (sites siteSet) {
	if f.keys == nil {
		return f.to
	}
	for _, pattern := range f.keys {
		before, after, names := strings.Cut(expandSite(pattern, origin), destinationPlace)
		if !names && match.Topic(before, key) {
			return f.to
		} else if names {
			sites = sites.union(t.newSet(destinationKey{before: before, after: after}.sites(t, key, nil)...))
		}
	}
	if !sites.overlaps(f.to) {
		return nil
	}
	return sites.intersection(f.to)
}
