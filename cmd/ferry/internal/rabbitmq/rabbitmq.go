// Package rabbitmq translates RabbitMQ's definitions exports into a topology file.
//
// It reads each site's exports, adds what shovels and federation links declare for themselves,
// folds policies into the exchanges and queues that they match, and merges what is alike at several
// sites. The topology's own checker has the last word: what it refuses is commented out and listed.
package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology"
)

// Export is one definitions file. A site may have several, one for each vhost.
type Export struct {
	Site, File string
	Vhost      string // for definitions that name none; "" leaves it to the file
	Data       []byte
}

// Host says that URIs with this host, or host:port, mean a site.
type Host struct{ Site, Address string }

// Request is what to import.
type Request struct {
	Network string
	Exports []Export
	Hosts   []Host
}

// Result is a topology file that passes the check, and what is missing from it.
type Result struct {
	Topology []byte
	Report   string // what was not translated exactly, in lines; "" if nothing
	Warnings []topology.Problem
}

// RequestError is a mistake in the request, not in an export.
type RequestError struct{ error }

type importer struct {
	network string
	sites   []*site // sorted by name
	notes   notes
	rules   []rule // shovels, and upstreams that only a shovel can stand for
	links   []link
	hops    []hop
	secrets map[string]string // the login whose password each variable holds
	names   map[string]bool   // of federations and shovels
}

// Import translates the exports. Users' hashes reach the topology alone, and no password reaches anything.
func Import(request Request) (Result, error) {
	im := &importer{network: request.Network, notes: notes{}, secrets: map[string]string{}, names: map[string]bool{}}
	if err := im.addSites(request); err != nil {
		return Result{}, RequestError{err}
	}
	for _, export := range request.Exports {
		if err := im.load(im.site(export.Site), export); err != nil {
			return Result{}, fmt.Errorf("%s: %w", export.File, err)
		}
	}
	for _, s := range im.sites {
		im.readShovels(s)
	}
	im.followUpstreams()
	im.noteHopLimits()
	return im.removeInvalid(slices.Concat(
		im.siteEntries(), im.declarationEntries(), im.federationEntries(), im.shovelEntries(), im.userEntries()))
}

func (im *importer) site(name string) *site {
	at, found := slices.BinarySearchFunc(im.sites, norm.NFC.String(name), func(s *site, name string) int { return cmp.Compare(s.name, name) })
	if !found {
		return nil
	}
	return im.sites[at]
}

func (im *importer) addSites(request Request) error {
	var names []string
	for _, export := range request.Exports {
		names = append(names, norm.NFC.String(export.Site))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if strings.ContainsAny(name, "{}") {
			return fmt.Errorf("the site name %q is a range; give each site's export by itself", name)
		}
		im.sites = append(im.sites, newSite(name))
	}
	for _, host := range request.Hosts {
		s := im.site(host.Site)
		if s == nil {
			return fmt.Errorf("--host names the site %q, which has no export; give one as SITE=FILE", host.Site)
		}
		place, ok := parseEndpoint(host.Address)
		if !ok || place.host == "" {
			return fmt.Errorf("the --host of %s is not a HOST or HOST:PORT; leave out any scheme, login and path", s.name)
		}
		if other := im.siteGiven(place); other != nil && other != s {
			return fmt.Errorf("--host gives %s to both %s and %s; tell them apart by port", place, other.name, s.name)
		}
		s.given = append(s.given, place)
	}
	text, _ := render(nil, im.siteEntries())
	if _, problems := topology.Parse("", text); len(problems) > 0 {
		return fmt.Errorf("%s; %s", problems[0].Message, problems[0].Fix)
	}
	return nil
}
