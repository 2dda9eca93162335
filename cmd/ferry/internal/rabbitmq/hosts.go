package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const firstLinkPort = 7400

// broker is what a URI, or a list of them, leads to.
type broker struct {
	uri  brokerURI
	site *site // nil for an outside broker
}

// locate finds the broker of a setting that holds URIs. A list is taken for the nodes of one cluster.
func (im *importer) locate(from *site, subject string, uris any, defaultVhost string) (broker, bool) {
	var found []broker
	list := asList(uris)
	for _, text := range list {
		if uri, ok := parseURI(asText(text), defaultVhost); ok {
			found = append(found, broker{uri, im.match(from, uri)})
		}
	}
	if len(found) == 0 {
		im.notes.add(from, subject, `Left out, as a URI is missing or cannot be read; characters such as "/", "?" and "@" in a URI need percent escapes`)
		return broker{}, false
	}
	chosen := found[max(0, slices.IndexFunc(found, func(b broker) bool { return b.site != nil }))]
	if len(found) < len(list) || slices.ContainsFunc(found, func(b broker) bool {
		return b.site != chosen.site || b.uri.vhost != chosen.uri.vhost || b.site == nil && b.uri != chosen.uri
	}) {
		im.notes.add(from, subject, "Only one of several URIs is used: the first that means a site, or else the first")
	}
	if to := chosen.site; to != nil && to != from && !slices.Contains(to.dialled, chosen.uri.endpoint) {
		to.dialled = append(to.dialled, chosen.uri.endpoint)
	}
	return chosen, true
}

func (im *importer) siteGiven(place endpoint) *site {
	return im.onlySite(func(s *site) bool { return slices.Contains(s.given, place) })
}

// onlySite returns nil if no site passes the test, or several do.
func (im *importer) onlySite(test func(*site) bool) *site {
	first := slices.IndexFunc(im.sites, test)
	if first < 0 || slices.ContainsFunc(im.sites[first+1:], test) {
		return nil
	}
	return im.sites[first]
}

// match returns the site that a URI in one site's export means, or nil.
func (im *importer) match(from *site, uri brokerURI) *site {
	if uri.host == "" {
		return from
	}
	port := cmp.Or(uri.port, uri.standardPort())
	if given := cmp.Or(im.siteGiven(endpoint{uri.host, port}), im.siteGiven(endpoint{host: uri.host})); given != nil {
		return given
	}
	if uri.loopback() {
		if port == uri.standardPort() {
			return from
		}
		return nil // another broker on the same machine
	}
	names := []string{uri.host}
	if _, isIP := uri.ip(); !isIP {
		label, _, _ := strings.Cut(uri.host, ".")
		names = append(names, label)
	}
	for _, name := range names {
		byName := im.onlySite(func(s *site) bool { return strings.EqualFold(s.name, name) })
		byCluster := im.onlySite(func(s *site) bool { return strings.EqualFold(s.cluster[strings.IndexByte(s.cluster, '@')+1:], name) })
		if matched := cmp.Or(byName, byCluster); matched != nil {
			return matched
		}
	}
	return nil
}

// siteEntries gives an address to each site that --host names or another site dials.
func (im *importer) siteEntries() []*entry {
	entries := []*entry{{subject: "the network's name", lines: []line{setting("network", quote(im.network))}, required: true}}
	taken := map[endpoint]int{}
	for _, s := range im.sites {
		e := &entry{section: "Sites. With no [[link]], each site that has an address is linked to every other.",
			header: "[site." + bareKey(s.name) + "]", subject: "site " + s.name, sites: []*site{s}, required: true}
		if s.version != "" {
			e.comments = append(e.comments, "RabbitMQ "+s.version)
		}
		if s.cluster != "" {
			e.comments = append(e.comments, fmt.Sprintf("Cluster %q", s.cluster))
		}
		for _, place := range s.dialled {
			e.comments = append(e.comments, "Taken to be the broker at "+place.String())
		}
		if known := slices.Concat(s.given, s.dialled); len(known) > 0 {
			machine := endpoint{host: known[0].host}
			if machine.loopback() {
				machine.host = "localhost"
			}
			address := endpoint{known[0].host, strconv.Itoa(firstLinkPort + taken[machine])}
			taken[machine]++
			e.lines = append(e.lines, line{text: "address = " + quote(address.String()), remark: "UDP; where the other sites reach Ferry", optional: len(s.given) == 0})
		} else {
			e.comments = append(e.comments, `No other site dials this one, so it only dials out. To change that, add address = "HOST:7400".`)
		}
		entries = append(entries, e)
	}
	return entries
}
