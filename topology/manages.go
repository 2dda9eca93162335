package topology

// Manages reports whether one site's admins may operate another site.
func (t *Topology) Manages(manager, site string) bool {
	from, knownManager := t.sites.Find(manager)
	to, knownSite := t.sites.Find(site)
	return knownManager && knownSite && t.sites.Managed(from).Has(to)
}

// Managed returns the other sites that a site's admins may operate, sorted.
func (t *Topology) Managed(manager string) []string {
	if site, found := t.sites.Find(manager); found {
		return t.sites.Names(t.sites.Managed(site))
	}
	return nil
}

// Managers says who manages whom, as in "hq manages shop-{01..40}". Sites that manage the same ones share a line.
func (t *Topology) Managers() (lines []string) {
	var order []string
	managers := map[string][]string{}
	for site := range t.sites.Len() {
		set := t.sites.Managed(site)
		if set.Empty() {
			continue
		}
		managed := formatSites(t.sites.Names(set))
		if managers[managed] == nil {
			order = append(order, managed)
		}
		managers[managed] = append(managers[managed], t.sites.Name(site))
	}
	for _, managed := range order {
		verb := " manages "
		if len(managers[managed]) > 1 {
			verb = " manage "
		}
		lines = append(lines, formatSites(managers[managed])+verb+managed)
	}
	return lines
}
