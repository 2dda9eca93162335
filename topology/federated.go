package topology

// Federated returns the sites that an exchange's federations join to this one, in either
// direction and through any others. They are sorted, and include the site if it is known.
func (t *Topology) Federated(site, vhost, exchange string) []string {
	here, found := t.find(site)
	if !found {
		return nil
	}
	joined := t.newSet(here)
	f := t.flowOf[resource{vhost: vhost, name: exchange}]
	for before := 0; f != nil && joined.count() != before; {
		before = joined.count()
		for _, rule := range f.rules {
			if rule.from.overlaps(joined) || rule.to.overlaps(joined) {
				joined.merge(rule.from)
				joined.merge(rule.to)
			}
		}
	}
	return t.names(joined)
}
