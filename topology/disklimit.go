package topology

import (
	"fmt"
	"slices"
)

// checkDiskLimits warns of size limits that a site's limit on its disk keeps out of reach. The disk limit
// then blocks the site's publishers, whatever the backlog or the queue was meant to do when it is full.
func (a *linter) checkDiskLimits() {
	check := func(line int, what string, maxBytes int64, vhost string, sites siteSet) {
		var short siteSet
		var limitLine int
		for site := range sites.All() {
			if limit := a.diskLimit(site, vhost); limit != nil && float64(maxBytes) >= limit.Value && (short == nil || limit.line == limitLine) {
				short, limitLine = short.Union(a.sites.NewSet(site)), limit.line
			}
		}
		if short != nil {
			a.warn(line, fmt.Sprintf("%s cannot reach its max_bytes at %s: the disk limit on line %d comes first, and blocks the publishers there", what, a.sites.List(short), limitLine),
				"lower max_bytes, or raise the disk limit")
		}
	}
	for _, f := range a.federations {
		check(f.line, "this backlog", f.lane.Backlog.MaxBytes, f.subject.vhost, f.from)
	}
	for _, s := range a.shovels {
		check(s.line, "this backlog", s.lane.Backlog.MaxBytes, s.local(s.source, true).vhost, s.from)
	}
	for _, d := range a.queues.list {
		if limit := d.options.MaxBytes; limit != nil {
			check(d.line, "this queue", *limit, d.vhost, d.at)
		}
	}
}

// diskLimit returns the lower of the node's and the vhost's limits at a site, or nil if it has neither.
func (t *Topology) diskLimit(site int, vhost string) *limitRule {
	last := func(scope string) *limitRule {
		for i, rule := range slices.Backward(t.limits) {
			if rule.Name == "disk" && rule.Vhost == scope && rule.at.Has(site) {
				return &t.limits[i]
			}
		}
		return nil
	}
	node, own := last(""), last(vhost)
	if own == nil {
		own = last(EachVhost)
	}
	if own == nil || node != nil && node.Value < own.Value {
		return node
	}
	return own
}
