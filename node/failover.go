package node

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const addressesSetting = "client_addresses"

func newDirectory(member *federation.Member, own []string) directory.Directory {
	d := directory.Directory{Member: member, Own: own}
	for _, e := range endpoints(new(Config), new(Listeners)) {
		d.Schemes = append(d.Schemes, e.setting)
	}
	return d
}

func checkClientAddresses(urls []string) (mistake, fix string) {
	for _, url := range urls {
		if _, host, _, ok := newDirectory(nil, nil).Parse(url); !ok || host == "" {
			return cannotBe(addressesSetting, url), `write what clients can dial, such as "amqps://hub.example.com:5671"; the schemes are the listeners' names`
		}
	}
	if size := len(strings.Join(urls, " ")); size > federation.MaxMetadataBytes {
		return fmt.Sprintf("%s takes %d bytes", addressesSetting, size), fmt.Sprintf("keep it within %d", federation.MaxMetadataBytes)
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
func (n *service) prepareDirectory() error {
	if mistake, fix := checkClientAddresses(n.config.ClientAddresses); mistake != "" {
		return fmt.Errorf("%s; %s", mistake, fix)
	}
	n.directory = newDirectory(n.member, n.config.ClientAddresses)
	n.broker.SetDirectory(n.directory.JSON)
	return nil
}

// announceAddresses runs once the listeners are bound.
func (n *service) announceAddresses() error {
	if n.member == nil {
		return nil
	}
	urls := n.config.ClientAddresses
	if urls == nil {
		site, _ := n.member.Current().Topology.Site(n.member.Site())
		urls = defaultClientAddresses(n.listeners, cmp.Or(n.config.Advertise, site.Address))
	}
	n.member.SetMetadata(strings.Join(urls, " "))
	return nil
}

// defaultClientAddresses is the listeners that another site's clients could dial. A site that only dials out has none.
func defaultClientAddresses(bound Listeners, siteAddress string) (urls []string) {
	siteHost, _, dialled := directory.SplitAddress(siteAddress)
	for _, e := range endpoints(new(Config), &bound) {
		host, port, on := directory.SplitAddress(*e.bound)
		if net.ParseIP(host).IsUnspecified() {
			host = ""
		}
		if on && dialled && (!isLoopback(host) || isLoopback(siteHost)) {
			urls = append(urls, directory.URL(e.setting, host, port))
		}
	}
	return urls
}
