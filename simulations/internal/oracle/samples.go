package oracle

import (
	"maps"
	"slices"
	"strings"
)

// Samples makes up publishes that exercise each federation and shovel from each
// site where it starts. Rules that only a certain header passes get none.
func (o *Oracle) Samples() []Publish {
	var samples []Publish
	type source struct {
		place   Place
		isQueue bool
	}
	taken := map[source]bool{}
	add := func(sites siteSet, vhost, exchange, queue string, patterns []string) {
		for _, site := range slices.Sorted(maps.Keys(sites)) {
			from := source{Place{site, vhost, exchange + queue}, queue != ""}
			for _, pattern := range patterns {
				sample := Publish{Site: site, Vhost: vhost, Exchange: exchange, Key: queue}
				if queue == "" {
					sample.Key = strings.NewReplacer("{site}", site, "*", "any", "#", "any").Replace(pattern)
				}
				if !taken[from] && o.leadsSomewhere(sample) {
					taken[from] = true
					samples = append(samples, sample)
				}
			}
		}
	}
	for _, rule := range o.federations {
		add(rule.from, rule.vhost, rule.exchange, rule.queue, slices.Concat(rule.keys, o.boundKeys(rule.exchange)))
	}
	for _, rule := range o.shovels {
		add(rule.from.sites, rule.from.vhost, rule.from.exchange, rule.from.queue, []string{rule.from.key})
	}
	return samples
}

// boundKeys returns the keys bound to an exchange anywhere, and one more for want of any.
func (o *Oracle) boundKeys(exchange string) []string {
	keys := map[string]bool{}
	for source, bindings := range o.bindings {
		for _, bound := range bindings {
			if source.Name == exchange {
				keys[bound.key] = true
			}
		}
	}
	return append(slices.Sorted(maps.Keys(keys)), "#")
}

// leadsSomewhere reports whether the message can reach a queue other than a local one that it is put straight into.
func (o *Oracle) leadsSomewhere(p Publish) bool {
	expectation, err := o.Expect(p)
	if err != nil {
		return false
	}
	for _, outcome := range expectation.Outcomes {
		for _, target := range outcome {
			if slices.ContainsFunc(target, func(end End) bool { return end.Place != Place{} && len(end.Stops) > 1 }) {
				return true
			}
		}
	}
	return false
}

// IsShovelled reports whether a shovel empties the queue.
func (o *Oracle) IsShovelled(queue Place) bool {
	return slices.ContainsFunc(o.shovels, func(rule shovel) bool {
		return rule.from.queue == queue.Name && rule.from.vhost == queue.Vhost && rule.from.sites[queue.Site]
	})
}
