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
// ("role=dc"). A term that matches no site is an error.
func (t *Topology) Select(set ...string) ([]string, error) {
	if len(set) == 0 {
		return nil, errors.New("the site set is empty; give a name, a glob or a label")
	}
	union := t.newSet()
	for _, term := range set {
		sites, fault, fix := t.resolve(term)
		if sites == nil {
			return nil, fmt.Errorf("%s; %s", fault, fix)
		}
		union.merge(sites)
	}
	return t.names(union), nil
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
	union, whole := r.newSet(), true
	for _, term := range terms {
		sites := r.readTerm(term)
		union.merge(sites)
		whole = whole && sites != nil
	}
	if !whole {
		return nil
	}
	return union
}

func (r *reader) readTerm(v tomlfile.Value) siteSet {
	term, ok := v.Text()
	if !ok || len(r.sites) == 0 || v.Saturated() {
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
