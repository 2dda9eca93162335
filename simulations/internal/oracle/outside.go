package oracle

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const (
	// stagingPrefix names the queue in which a site keeps messages for an outside broker.
	stagingPrefix = "amq.shovel."
	// readersPrefix names the queue that stands for those who read an outside exchange.
	readersPrefix = "from."
)

// OutsideBroker is a broker that shovels dial. In a Place, its Name stands where a site's would.
type OutsideBroker struct {
	Name, Address string
	Webhook       bool     // it takes HTTP, and publishes each message to an exchange named after the path
	Diallers      []string // sorted
	Queues        []Place
	Exchanges     map[Place]string // the type of each
	Bindings      []OutsideBinding
}

// OutsideBinding lets a queue take what shovels bring to an outside exchange.
type OutsideBinding struct {
	Queue         Place
	Exchange, Key string
}

// Handover is a connection between a site and an outside broker.
type Handover struct{ Site, Broker string }

// PassesWebhook reports whether a webhook is on the way to an end. Order is then kept only among the messages of one key.
func (o *Oracle) PassesWebhook(end *End) bool {
	return slices.ContainsFunc(end.Handovers, func(h Handover) bool { return o.outside[h.Broker] != nil && o.outside[h.Broker].Webhook })
}

func (w way) over(h Handover) way {
	w.handovers = append(slices.Clip(w.handovers), h)
	return w
}

// Outside returns the brokers that the topology's shovels dial, sorted.
func (o *Oracle) Outside() []*OutsideBroker {
	return slices.SortedFunc(maps.Values(o.outside), func(a, b *OutsideBroker) int { return cmp.Compare(a.Name, b.Name) })
}

// BrokerName names the broker that a site finds at host:port. On loopback each site has one of its own.
func BrokerName(address, site string) string {
	host, _, _ := net.SplitHostPort(address)
	if ip, err := netip.ParseAddr(host); host == "localhost" || err == nil && ip.IsLoopback() {
		return address + " of " + site
	}
	return address
}

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", "http": "80", "https": "443", "kafka": "9092", "kafkas": "9093"}

// IsWebhook reports whether a uri is an HTTP endpoint's.
func IsWebhook(uri string) bool { return strings.HasPrefix(strings.ToLower(uri), "http") }

// SplitURI returns the host:port and the vhost of a uri that has been checked. The first of Kafka's addresses stands for all.
func SplitURI(uri string) (address, vhost string) {
	if strings.HasPrefix(strings.ToLower(uri), "kafka") {
		uri, _, _ = strings.Cut(uri, ",")
	}
	parsed, _ := url.Parse(uri)
	if !IsWebhook(uri) {
		vhost = strings.TrimPrefix(parsed.Path, "/")
	}
	port := cmp.Or(strings.TrimLeft(parsed.Port(), "0"), defaultPorts[parsed.Scheme])
	return net.JoinHostPort(strings.ToLower(parsed.Hostname()), port), cmp.Or(vhost, "/")
}

// WebhookPath returns the path of a webhook's uri, the same for every routing key, or "" for another uri.
func WebhookPath(uri string) string {
	if !IsWebhook(uri) {
		return ""
	}
	parsed, _ := url.Parse(uri)
	return cmp.Or(strings.ReplaceAll(parsed.Path, "{key}", "KEY"), "/")
}

func brokerOf(uri, site string) (name, vhost string) {
	address, vhost := SplitURI(uri)
	return BrokerName(address, site), vhost
}

// addShovel also declares what the shovel needs on outside brokers.
func (o *Oracle) addShovel(rule shovel) {
	rule.to.exchange = cmp.Or(WebhookPath(rule.to.uri), rule.to.exchange)
	sources := slices.Sorted(maps.Keys(rule.from.sites))
	for _, site := range slices.Sorted(maps.Keys(rule.to.sites)) {
		if rule.to.uri == "" {
			break
		}
		if target := o.declareOutside(rule.to, site); rule.to.exchange != "" {
			o.bindReaders(target, "#")
			for _, source := range sources {
				if o.exchangeType(target) == "direct" {
					o.bindReaders(target, expandSite(cmp.Or(rule.to.key, rule.from.key), source))
				}
			}
		}
	}
	if rule.from.uri == "" {
		o.shovels = append(o.shovels, rule)
		return
	}
	for _, site := range sources {
		one, source := rule, o.declareOutside(rule.from, site)
		one.dialler, one.from.sites, one.from.vhost = site, siteSet{source.Site: true}, source.Vhost
		one.competes = rule.from.queue != "" && len(sources) > 1 && source.Site == o.outside[source.Site].Address
		one.from.key, one.from.hasKey = expandSite(rule.from.key, site), true
		if !rule.from.hasKey {
			one.from.key = "#"
		}
		o.shovels = append(o.shovels, one)
	}
}

// declareOutside takes an exchange to be a topic exchange, unless it is a standard one. The topology does not say.
func (o *Oracle) declareOutside(end shovelEnd, dialler string) Place {
	address, vhost := SplitURI(end.uri)
	place := Place{BrokerName(address, dialler), vhost, end.queue + end.exchange}
	b := o.outside[place.Site]
	if b == nil {
		b = &OutsideBroker{Name: place.Site, Address: address, Webhook: IsWebhook(end.uri), Exchanges: map[Place]string{}}
		o.outside[b.Name] = b
	}
	if at, known := slices.BinarySearch(b.Diallers, dialler); !known {
		b.Diallers = slices.Insert(b.Diallers, at, dialler)
	}
	if end.queue != "" {
		o.declareOutsideQueue(place)
	} else {
		o.exchanges[place] = cmp.Or(standardExchanges[place.Name], "topic")
		b.Exchanges[place], o.dropsUnrouted[place] = o.exchanges[place], true
	}
	return place
}

func (o *Oracle) declareOutsideQueue(place Place) {
	if b := o.outside[place.Site]; !o.HasQueue(place) {
		o.queues[place], b.Queues = queue{}, append(b.Queues, place)
	}
}

func (o *Oracle) bindReaders(exchange Place, key string) {
	b, readers := o.outside[exchange.Site], Place{exchange.Site, exchange.Vhost, readersPrefix + exchange.Name}
	if bound := (OutsideBinding{readers, exchange.Name, key}); !slices.Contains(b.Bindings, bound) {
		o.declareOutsideQueue(readers)
		b.Bindings = append(b.Bindings, bound)
		o.bindings[exchange] = append(o.bindings[exchange], binding{target: readers.Name, key: key, hasKey: true})
	}
}

// marks reports whether the shovel leaves its mark on what it copies.
func (rule shovel) marks() bool { return rule.from.exchange != "" && rule.from.uri+rule.to.uri != "" }

// wouldEcho reports whether the shovel skips a message, because it or one that copies out of its target has had it.
func (rule shovel) wouldEcho(trail []shovel) bool {
	return rule.marks() && slices.ContainsFunc(trail, func(earlier shovel) bool {
		if earlier.lane == rule.lane {
			return true
		}
		for site := range rule.to.sites {
			vhost := rule.to.vhost
			if rule.to.uri != "" {
				site, vhost = brokerOf(rule.to.uri, site)
			}
			if earlier.from.exchange == rule.to.exchange && earlier.from.vhost == vhost && earlier.from.sites[site] {
				return true
			}
		}
		return false
	})
}
