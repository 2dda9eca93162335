package network

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// MaxPatterns bounds the different globs and ranges in a file, as each is tried on every site.
const MaxPatterns = 1024

// Select returns the sorted names of a site set that comes from outside the file.
func (s *Sites) Select(set ...string) ([]string, error) {
	if len(set) == 0 {
		return nil, errors.New("the site set is empty; give a name, a glob or a label")
	}
	var chosen selection
	for _, term := range set {
		term, excludes := s.cutExclusion(term)
		sites, fault, fix := s.resolve(term)
		if sites == nil {
			return nil, fmt.Errorf("%s; %s", fault, fix)
		}
		chosen.add(sites, excludes)
	}
	names := s.Names(chosen.of(s.Everyone))
	if len(names) == 0 {
		return nil, errors.New(allExcluded + "; " + allExcludedFix)
	}
	return names, nil
}

const allExcluded, allExcludedFix = `"!" takes every site out of this set`, "exclude fewer"

// selection gathers the terms of a site set, whose order does not matter.
type selection struct{ in, out SiteSet }

func (s *selection) add(sites SiteSet, excludes bool) {
	if excludes {
		s.out = s.out.Union(sites)
	} else {
		s.in = s.in.Union(sites)
	}
}

// of returns the set. One that only excludes starts from every site.
func (s *selection) of(everyone SiteSet) SiteSet {
	if s.in == nil {
		return everyone.Without(s.out)
	}
	return s.in.Without(s.out)
}

// cutExclusion takes the "!" off a term, unless it belongs to the key of a label.
func (s *Sites) cutExclusion(term string) (string, bool) {
	if s.labelled[term] != nil {
		return term, false
	}
	return strings.CutPrefix(term, "!")
}

func isPattern(term string) bool {
	return strings.ContainsAny(term, "*?[{") && !strings.Contains(term, "=")
}

// resolve returns the sites of one term, or nil and what is wrong with it.
func (s *Sites) resolve(term string) (sites SiteSet, fault, fix string) {
	term = norm.NFC.String(term)
	if len(term) > 2*field.MaxNameBytes+1 {
		return nil, quote(term) + " is too long to match a site", "give a name, a glob or a label"
	}
	if key, value, isLabel := strings.Cut(term, "="); isLabel {
		if sites = s.labelled[strings.TrimSpace(key)+"="+strings.TrimSpace(value)]; sites != nil {
			return sites, "", ""
		}
		fix = `give some site that label, as in labels = { role = "dc" }`
		if len(s.labelled) > 0 {
			fix = tomlfile.Suggest(term, slices.Sorted(maps.Keys(s.labelled)))
		}
		return nil, "no site has the label " + quote(term), fix
	}
	if strings.ContainsAny(term, "*?[") {
		return s.resolveGlob(term)
	}
	names, err := naming.Expand(term, MaxSites)
	if err != nil {
		return nil, fmt.Sprintf("the site range %s %v", quote(term), err), `write it as in "shop-{01..40}"`
	}
	sites = s.NewSet()
	for _, name := range names {
		site, found := s.index[name]
		if !found {
			return nil, "there is no site " + quote(name), s.Suggest(name)
		}
		sites.Add(site)
	}
	return sites, "", ""
}

func (s *Sites) resolveGlob(glob string) (sites SiteSet, fault, fix string) {
	sites = s.NewSet()
	for i, site := range s.all {
		matched, err := path.Match(glob, site.Name)
		if err != nil {
			return nil, quote(glob) + " is not a valid glob", "use * for any text, ? for one character and [a-c] for a choice"
		}
		if matched {
			sites.Add(i)
		}
	}
	if sites.Empty() {
		return nil, quote(glob) + " matches no site", "the sites are " + s.List(s.Everyone)
	}
	return sites, "", ""
}

// Suggest says how to mend a name that no site has.
func (s *Sites) Suggest(name string) string {
	if strings.Contains(name, ",") {
		return `write several sites as a list, as in ["a", "b"]`
	}
	return tomlfile.Suggest(name, s.Names(s.Everyone))
}

// Set reads a site set. It returns nil if that is absent or has a mistake.
func (r *Reader) Set(v tomlfile.Value) SiteSet {
	terms := v.List()
	if len(terms) == 0 {
		if v.Exists() {
			v.Report("the site set is empty", "give a name, a glob or a label")
		}
		return nil
	}
	chosen, whole := selection{}, true
	for _, item := range terms {
		var sites SiteSet
		if term, ok := item.Text(); ok {
			term, excludes := r.cutExclusion(term)
			sites = r.readTerm(item, term)
			chosen.add(sites, excludes)
		}
		whole = whole && sites != nil
	}
	if !whole {
		return nil
	}
	sites := chosen.of(r.Everyone)
	if sites.Empty() {
		v.Report(allExcluded, allExcludedFix)
		return nil
	}
	return sites
}

func (r *Reader) readTerm(v tomlfile.Value, term string) SiteSet {
	if len(r.all) == 0 || v.Saturated() {
		return nil
	}
	if sites := r.terms[term]; sites != nil {
		return sites
	}
	if isPattern(term) {
		if r.patterns++; r.patterns > MaxPatterns {
			v.Report(fmt.Sprintf("the file has more than %d different globs and ranges", MaxPatterns), "use labels")
			return nil
		}
	}
	sites, fault, fix := r.resolve(term)
	if sites == nil {
		v.Report(fault, fix)
	}
	r.terms[term] = sites
	return sites
}
