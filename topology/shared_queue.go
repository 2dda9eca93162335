package topology

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// SharedQueue is one work queue over several sites, as one site sees it.
type SharedQueue struct {
	Vhost, Name, Lane string
	Sites             []string // all that take part
	// From may hand work to this site, and this site may hand work to To. Queue federations
	// compose, so both include sites several federations away.
	From, To []string
}

// sharedQueueRule groups the federations of one queue that have sites in common. They all use the
// lane of the first.
type sharedQueueRule struct {
	subject resource
	rules   []*federation
	sites   siteSet
}

func (r *reader) joinSharedQueue(entry tomlfile.Value, f *federation) {
	var joined *sharedQueueRule
	sites := f.from.Union(f.to)
	r.sharedQueues = slices.DeleteFunc(r.sharedQueues, func(p *sharedQueueRule) bool {
		if p.subject != f.subject || !p.sites.Overlaps(sites) {
			return false
		}
		if first := p.rules[0]; first.lane.Priority != f.lane.Priority || first.lane.Backlog != f.lane.Backlog {
			entry.Report(fmt.Sprintf("this federation and %s make one shared %s, but differ in priority or backlog", first, f.subject),
				"give them the same settings")
		}
		if joined == nil {
			joined = p
			return false
		}
		joined.rules = append(joined.rules, p.rules...)
		joined.sites.Merge(p.sites)
		return true
	})
	if joined == nil {
		joined = &sharedQueueRule{subject: f.subject, sites: r.sites.NewSet()}
		r.sharedQueues = append(r.sharedQueues, joined)
	}
	joined.rules = append(joined.rules, f)
	joined.sites.Merge(sites)
}

func (t *Topology) sharedQueueAt(queue resource, site int) *sharedQueueRule {
	for _, p := range t.sharedQueues {
		if p.subject == queue && p.sites.Has(site) {
			return p
		}
	}
	return nil
}

// partners returns the other sites that work can reach from this one, or backwards, come from.
func (t *Topology) partners(p *sharedQueueRule, site int, backwards bool) siteSet {
	reached := t.sites.NewSet(site)
	for waiting, before := slices.Clone(p.rules), -1; len(waiting) != before; {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(f *federation) bool {
			near, far := f.from, f.to
			if backwards {
				near, far = far, near
			}
			if !near.Overlaps(reached) {
				return false
			}
			reached.Merge(far)
			return true
		})
	}
	reached.Remove(site)
	return reached
}

func (t *Topology) sharedQueue(p *sharedQueueRule, site int) SharedQueue {
	return SharedQueue{
		Vhost: p.subject.vhost, Name: p.subject.name, Lane: p.rules[0].lane.Name, Sites: t.sites.Names(p.sites),
		From: t.sites.Names(t.partners(p, site, true)), To: t.sites.Names(t.partners(p, site, false)),
	}
}
