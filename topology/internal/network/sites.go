// Package network holds the physical side of a topology: its sites, the sets that select them, their links, and the paths over those.
//
// A site is known by its index in the order of names. Nothing here changes once it has been read.
package network

import (
	"slices"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Sites are all the sites of one topology. The zero value has none.
type Sites struct {
	Everyone  SiteSet
	Addressed SiteSet // those that can be dialled
	// LongestName is in bytes.
	LongestName int

	all      []Site // sorted by name
	lines    []int
	index    map[string]int
	labelled map[string]SiteSet // by "key=value"
	managed  []SiteSet          // by manager
}

var quote = tomlfile.Quote

// Reader reads the sites of a file, and then its site sets.
type Reader struct {
	*Sites
	terms    map[string]SiteSet
	patterns int
}

// Read reads the table of sites, and records its mistakes in the document.
func Read(table tomlfile.Value) *Reader {
	sites := siteReader{byFolder: map[string]declaredSite{}, byAddress: map[string]declaredSite{}, fold: cases.Fold()}
	if len(table.Keys()) == 0 {
		table.Report("the network has no sites", "declare each under a header of its own, as in [site.hub]")
	}
	entries := siteEntries(table)
	for _, entry := range entries {
		sites.read(entry.table, entry.names)
	}
	r := &Reader{Sites: indexSites(sites.sites), terms: map[string]SiteSet{}}
	r.readManagers(entries)
	return r
}

func indexSites(sites []declaredSite) *Sites {
	s := &Sites{}
	slices.SortStableFunc(sites, func(a, b declaredSite) int { return strings.Compare(a.Name, b.Name) })
	sites = slices.CompactFunc(sites, func(a, b declaredSite) bool { return a.Name == b.Name })
	s.all, s.lines = make([]Site, len(sites)), make([]int, len(sites))
	s.index, s.labelled = make(map[string]int, len(sites)), map[string]SiteSet{}
	s.Everyone, s.Addressed = s.NewSet(), s.NewSet()
	for i, site := range sites {
		s.all[i], s.lines[i], s.index[site.Name] = site.Site, site.line, i
		s.LongestName = max(s.LongestName, len(site.Name))
		s.Everyone.Add(i)
		if site.Address != "" {
			s.Addressed.Add(i)
		}
		for key, value := range site.Labels {
			label := key + "=" + value
			if s.labelled[label] == nil {
				s.labelled[label] = s.NewSet()
			}
			s.labelled[label].Add(i)
		}
	}
	return s
}

// readManagers comes after the sites are indexed, because a set may name sites that are declared further down.
func (r *Reader) readManagers(entries []*siteEntry) {
	r.managed = make([]SiteSet, len(r.all))
	for _, entry := range entries {
		set := r.Set(entry.table.Get("manages"))
		if set == nil {
			continue
		}
		for _, name := range entry.names {
			if manager, found := r.index[name]; found {
				r.managed[manager] = r.managed[manager].Union(set)
				r.managed[manager].Remove(manager)
			}
		}
	}
}

// Len is the number of sites.
func (s *Sites) Len() int { return len(s.all) }

// All returns every site, by index. The slice is shared.
func (s *Sites) All() []Site { return s.all }

// At returns a site.
func (s *Sites) At(site int) Site { return s.all[site] }

// Name is that of a site.
func (s *Sites) Name(site int) string { return s.all[site].Name }

// Line is where the file declares a site.
func (s *Sites) Line(site int) int { return s.lines[site] }

// Managed is the other sites that a site's admins may operate.
func (s *Sites) Managed(manager int) SiteSet { return s.managed[manager] }

// Index finds a site by the very bytes of its name.
func (s *Sites) Index(name string) (site int, found bool) {
	site, found = s.index[name]
	return site, found
}

// Find is Index for a name as a person may have typed it, composed or not.
func (s *Sites) Find(name string) (site int, found bool) {
	if site, found = s.index[name]; !found {
		site, found = s.index[norm.NFC.String(name)]
	}
	return site, found
}

// NewSet returns a set of these sites that can take any of the others.
func (s *Sites) NewSet(sites ...int) SiteSet {
	set := make(SiteSet, (len(s.all)+63)/64)
	for _, site := range sites {
		set.Add(site)
	}
	return set
}

// Names returns a set's sites, sorted.
func (s *Sites) Names(set SiteSet) []string {
	names := slices.Grow([]string(nil), set.Count())
	for site := range set.All() {
		names = append(names, s.all[site].Name)
	}
	return names
}

// List names a set's sites briefly, for a message.
func (s *Sites) List(set SiteSet) string { return naming.Summary(s.Names(set)) }
