// Package directory tells clients where the other sites take connections, so that they can fail over.
//
// Each site publishes its client URLs, separated by spaces, as its metadata in the federation. A URL with no host
// takes the host of the site's address as the reader knows it, and so stays right when the site moves.
package directory

import (
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
)

// maxFailover bounds the list that every STOMP client is sent.
const maxFailover = 16

// Directory lists the client addresses of all sites.
type Directory struct {
	Member  *federation.Member // nil if stand-alone
	Own     []string           // the URLs of a stand-alone broker
	Schemes []string           // the names of the client listeners; URLs with other schemes are left out
}

// siteAddresses is where one site takes clients.
type siteAddresses struct {
	Name      string   `json:"name"`
	Reachable bool     `json:"reachable"`
	Addresses []string `json:"addresses"`
}

// list returns this site, then the nearest that it can reach, then the rest.
func (d Directory) list() (self string, sites []siteAddresses) {
	self, sites = status.Standalone, []siteAddresses{}
	all := []federation.NodeMetadata{{Site: self, Text: strings.Join(d.Own, " "), Reachable: true}}
	if d.Member != nil {
		self, all = d.Member.Site(), d.Member.AllMetadata()
	}
	for _, metadata := range all {
		if urls := d.URLs(metadata); urls != nil {
			sites = append(sites, siteAddresses{metadata.Site, metadata.Reachable, urls})
		}
	}
	return self, sites
}

// URLs reads the addresses that a site has published, and leaves out what it does not understand.
func (d Directory) URLs(metadata federation.NodeMetadata) (urls []string) {
	siteHost, _, _ := SplitAddress(metadata.Address)
	for url := range strings.FieldsSeq(metadata.Text) {
		if scheme, host, port, ok := d.Parse(url); ok && host+siteHost != "" {
			urls = append(urls, URL(scheme, cmp.Or(host, siteHost), port))
		}
	}
	return urls
}

// JSON is the directory as clients of every protocol get it.
func (d Directory) JSON() []byte {
	self, sites := d.list()
	text, _ := json.Marshal(map[string]any{"site": self, "sites": sites}) // plain values cannot fail
	return text
}

// Failover lists the other sites' HOST:PORT for one kind of listener.
func (d Directory) Failover(scheme string) (addresses []string) {
	self, sites := d.list()
	for _, site := range sites {
		for _, url := range site.Addresses {
			if address, ok := strings.CutPrefix(url, scheme+"://"); ok && site.Name != self && len(addresses) < maxFailover {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// Parse splits a URL, and reports whether a client could dial it. The host may be empty.
func (d Directory) Parse(url string) (scheme, host string, port int, ok bool) {
	scheme, address, _ := strings.Cut(url, "://")
	host, port, ok = SplitAddress(address)
	known := slices.Contains(d.Schemes, scheme)
	odd := strings.ContainsFunc(host, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"#%,<>?\`, c) })
	return scheme, host, port, ok && known && port != 0 && !odd && !net.ParseIP(host).IsUnspecified()
}

// URL is the inverse of Parse.
func URL(scheme, host string, port int) string {
	return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// SplitAddress reads HOST:PORT.
func SplitAddress(address string) (host string, port int, ok bool) {
	host, portText, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	return host, int(number), splitErr == nil && portErr == nil && !strings.ContainsAny(host, " /@")
}
