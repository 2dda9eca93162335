package topology

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// maxPatterns bounds the different globs and ranges in a file, as each is tried on every site.
const maxPatterns = 1024

// Select returns the sorted union of names, globs ("shop-*"), ranges ("shop-{01..04}") and labels
// ("role=dc"), less those that start with "!". A term that matches no site is an error.
func (t *Topology) Select(set ...string) ([]string, error) {
	if len(set) == 0 {
		return nil, errors.New("the site set is empty; give a name, a glob or a label")
	}
	var chosen selection
	for _, term := range set {
		term, excludes := t.cutExclusion(term)
		sites, fault, fix := t.resolve(term)
		if sites == nil {
			return nil, fmt.Errorf("%s; %s", fault, fix)
		}
		chosen.add(sites, excludes)
	}
	names := t.names(chosen.of(t.everyone))
	if len(names) == 0 {
		return nil, errors.New(allExcluded + "; " + allExcludedFix)
	}
	return names, nil
}

const allExcluded, allExcludedFix = `"!" takes every site out of this set`, "exclude fewer"

// selection gathers the terms of a site set, whose order does not matter.
type selection struct{ in, out siteSet }

func (s *selection) add(sites siteSet, excludes bool) {
	if excludes {
		s.out = s.out.union(sites)
	} else {
		s.in = s.in.union(sites)
	}
}

// of returns the set. One that only excludes starts from every site.
func (s *selection) of(everyone siteSet) siteSet {
	if s.in == nil {
		return everyone.without(s.out)
	}
	return s.in.without(s.out)
}

// cutExclusion takes the "!" off a term, unless it belongs to the key of a label.
func (t *Topology) cutExclusion(term string) (string, bool) {
	if t.labelled[term] != nil {
		return term, false
	}
	return strings.CutPrefix(term, "!")
}

func isPattern(term string) bool {
	return strings.ContainsAny(term, "*?[{") && !strings.Contains(term, "=")
}

// resolve returns the sites of one term, or nil and what is wrong with it.
func (t *Topology) resolve(term string) (sites siteSet, fault, fix string) {
	term = norm.NFC.String(term)
	if len(term) > 2*maxNameBytes+1 {
		return nil, quote(term) + " is too long to match a site", "give a name, a glob or a label"
	}
	if key, value, isLabel := strings.Cut(term, "="); isLabel {
		if sites = t.labelled[strings.TrimSpace(key)+"="+strings.TrimSpace(value)]; sites != nil {
			return sites, "", ""
		}
		fix = `give some site that label, as in labels = { role = "dc" }`
		if len(t.labelled) > 0 {
			fix = tomlfile.Suggest(term, sortedKeys(t.labelled))
		}
		return nil, "no site has the label " + quote(term), fix
	}
	if strings.ContainsAny(term, "*?[") {
		return t.resolveGlob(term)
	}
	names, err := naming.Expand(term, maxSites)
	if err != nil {
		return nil, fmt.Sprintf("the site range %s %v", quote(term), err), `write it as in "shop-{01..40}"`
	}
	sites = t.newSet()
	for _, name := range names {
		site, found := t.siteIndex[name]
		if !found {
			return nil, "there is no site " + quote(name), t.suggestSite(name)
		}
		sites.add(site)
	}
	return sites, "", ""
}

func (t *Topology) resolveGlob(glob string) (sites siteSet, fault, fix string) {
	sites = t.newSet()
	for i, site := range t.sites {
		matched, err := path.Match(glob, site.Name)
		if err != nil {
			return nil, quote(glob) + " is not a valid glob", "use * for any text, ? for one character and [a-c] for a choice"
		}
		if matched {
			sites.add(i)
		}
	}
	if sites.empty() {
		return nil, quote(glob) + " matches no site", "the sites are " + t.list(t.everyone)
	}
	return sites, "", ""
}

func (t *Topology) suggestSite(name string) string {
	if strings.Contains(name, ",") {
		return `write several sites as a list, as in ["a", "b"]`
	}
	return tomlfile.Suggest(name, t.names(t.everyone))
}

// readSet returns nil if the set is absent or has a mistake.
func (r *reader) readSet(v tomlfile.Value) siteSet {
	terms := v.List()
	if len(terms) == 0 {
		if v.Exists() {
			v.Report("the site set is empty", "give a name, a glob or a label")
		}
		return nil
	}
	chosen, whole := selection{}, true
	for _, item := range terms {
		var sites siteSet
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
	sites := chosen.of(r.everyone)
	if sites.empty() {
		v.Report(allExcluded, allExcludedFix)
		return nil
	}
	return sites
}

func (r *reader) readTerm(v tomlfile.Value, term string) siteSet {
	if len(r.sites) == 0 || v.Saturated() {
		return nil
	}
	if sites := r.terms[term]; sites != nil {
		return sites
	}
	if isPattern(term) {
		if r.patterns++; r.patterns > maxPatterns {
			v.Report(fmt.Sprintf("the file has more than %d different globs and ranges", maxPatterns), "use labels")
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
