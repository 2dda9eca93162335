package topology

// readManagers comes after the sites are indexed, because a set may name sites that are declared further down.
func (r *reader) readManagers(entries []*siteEntry) {
	r.managed = make([]siteSet, len(r.sites))
	for _, entry := range entries {
		set := r.readSet(entry.table.Get("manages"))
		if set == nil {
			continue
		}
		for _, name := range entry.names {
			if manager, found := r.siteIndex[name]; found {
				r.managed[manager] = r.managed[manager].union(set)
				r.managed[manager].remove(manager)
			}
		}
	}
}

// Manages reports whether one site's admins may operate another site.
func (t *Topology) Manages(manager, site string) bool {
	from, knownManager := t.find(manager)
	to, knownSite := t.find(site)
	return knownManager && knownSite && t.managed[from].has(to)
}

// Managed returns the other sites that a site's admins may operate, sorted.
func (t *Topology) Managed(manager string) []string {
	if site, found := t.find(manager); found {
		return t.names(t.managed[site])
	}
	return nil
}

// Managers says who manages whom, as in "hq manages shop-{01..40}". Sites that manage the same ones share a line.
func (t *Topology) Managers() (lines []string) {
	var order []string
	managers := map[string][]string{}
	for site, set := range t.managed {
		if set.empty() {
			continue
		}
		managed := formatSites(t.names(set))
		if managers[managed] == nil {
			order = append(order, managed)
		}
		managers[managed] = append(managers[managed], t.sites[site].Name)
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

func (t *Topology) siteSettings(site int) settings {
	return append(t.sites[site].settings(), settings{
		{"offline", inUnits(int64(t.sites[site].Offline), durationUnits)}, {"manages", formatSites(t.names(t.managed[site]))},
	}...)
}
