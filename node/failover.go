package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// A site's card is its client URLs with spaces between. One with no host takes
// that of the site's address as the reader knows it, and so follows a move.
const (
	addressesSetting = "client_addresses"
	// maxFailover bounds the list that every STOMP client is sent.
	maxFailover = 16
)

// siteAddresses is where one site takes clients.
type siteAddresses struct {
	Name      string   `json:"name"`
	Reachable bool     `json:"reachable"`
	Addresses []string `json:"addresses"`
}

func splitClientURL(url string) (scheme, host string, port int, ok bool) {
	scheme, address, _ := strings.Cut(url, "://")
	host, port, ok = splitAddress(address)
	known := slices.ContainsFunc(endpoints(new(Config), new(Listeners)), func(e endpoint) bool { return e.setting == scheme })
	odd := strings.ContainsFunc(host, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"#%,<>?\`, c) })
	return scheme, host, port, ok && known && port != 0 && !odd && !net.ParseIP(host).IsUnspecified()
}

func checkClientAddresses(urls []string) (mistake, fix string) {
	for _, url := range urls {
		if _, host, _, ok := splitClientURL(url); !ok || host == "" {
			return cannotBe(addressesSetting, url), `write what clients can dial, such as "amqps://hub.example.com:5671"; the schemes are the listeners' names`
		}
	}
	if size := len(strings.Join(urls, " ")); size > federation.MaxCardBytes {
		return fmt.Sprintf("%s takes %d bytes", addressesSetting, size), fmt.Sprintf("keep it within %d", federation.MaxCardBytes)
	}
	return "", ""
}

func failoverSettings() []setting {
	return []setting{{
		name: addressesSetting,
		set: func(c *Config, text string) (mistake, fix string) {
			if c.ClientAddresses = []string{}; text != "off" {
				c.ClientAddresses = strings.Split(strings.ReplaceAll(text, ", ", ","), ",")
			}
			return checkClientAddresses(c.ClientAddresses)
		},
		read: func(c *Config, value tomlfile.Value) {
			c.ClientAddresses = []string{}
			for _, each := range value.List() {
				if url, ok := each.Text(); ok && url != "off" {
					c.ClientAddresses = append(c.ClientAddresses, url)
				}
			}
			if mistake, fix := checkClientAddresses(c.ClientAddresses); mistake != "" {
				value.Report(mistake, fix)
			}
		},
	}}
}

// prepareDirectory runs before any client is served.
func (n *Node) prepareDirectory() error {
	if mistake, fix := checkClientAddresses(n.config.ClientAddresses); mistake != "" {
		return fmt.Errorf("%s; %s", mistake, fix)
	}
	n.broker.SetDirectory(n.directoryJSON)
	return nil
}

// announceAddresses runs once the listeners are bound.
func (n *Node) announceAddresses() error {
	if n.member == nil {
		return nil
	}
	urls := n.config.ClientAddresses
	if urls == nil {
		site, _ := n.member.Current().Topology.Site(n.member.Site())
		urls = defaultClientAddresses(n.listeners, cmp.Or(n.config.Advertise, site.Address))
	}
	n.member.SetCard(strings.Join(urls, " "))
	return nil
}

// defaultClientAddresses is the listeners that another site's clients could dial. A site that only dials out has none.
func defaultClientAddresses(bound Listeners, siteAddress string) (urls []string) {
	siteHost, _, dialled := splitAddress(siteAddress)
	for _, e := range endpoints(new(Config), &bound) {
		host, port, on := splitAddress(*e.bound)
		if net.ParseIP(host).IsUnspecified() {
			host = ""
		}
		if on && dialled && (!isLoopback(host) || isLoopback(siteHost)) {
			urls = append(urls, clientURL(e.setting, host, port))
		}
	}
	return urls
}

func clientURL(scheme, host string, port int) string {
	return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// directory lists this site, then the nearest that it can reach, then the rest.
func (n *Node) directory() (self string, sites []siteAddresses) {
	self, sites = "standalone", []siteAddresses{}
	cards := []federation.Card{{Site: self, Text: strings.Join(n.config.ClientAddresses, " "), Reachable: true}}
	if n.member != nil {
		self, cards = n.member.Site(), n.member.Cards()
	}
	for _, card := range cards {
		if urls := readCard(card); urls != nil {
			sites = append(sites, siteAddresses{card.Site, card.Reachable, urls})
		}
	}
	return self, sites
}

// readCard leaves out what it does not understand.
func readCard(card federation.Card) (urls []string) {
	siteHost, _, _ := splitAddress(card.Address)
	for url := range strings.FieldsSeq(card.Text) {
		if scheme, host, port, ok := splitClientURL(url); ok && host+siteHost != "" {
			urls = append(urls, clientURL(scheme, cmp.Or(host, siteHost), port))
		}
	}
	return urls
}

func (n *Node) directoryJSON() []byte {
	self, sites := n.directory()
	text, _ := json.Marshal(map[string]any{"site": self, "sites": sites}) // plain values cannot fail
	return text
}

// failover lists the other sites' HOST:PORT for one kind of listener.
func (n *Node) failover(scheme string) (addresses []string) {
	self, sites := n.directory()
	for _, site := range sites {
		for _, url := range site.Addresses {
			if address, ok := strings.CutPrefix(url, scheme+"://"); ok && site.Name != self && len(addresses) < maxFailover {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func (n *Node) directoryRoute() httpapi.Route {
	return httpapi.NewRoute("GET /api/v1/sites", auth.Client, httpapi.JSON(func(*http.Request) (any, error) {
		return json.RawMessage(n.directoryJSON()), nil
	}))
}
