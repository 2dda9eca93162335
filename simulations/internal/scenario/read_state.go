package scenario

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	maxRetainedKeys = 100
	// minBoundBytes makes bodies differ, which is how an MQTT client tells messages apart.
	minBoundBytes = 64
)

var (
	plainWord    = regexp.MustCompile(`^[\w-]{1,64}$`)
	plainPattern = regexp.MustCompile(`^(([\w-]+|\*)\.)*([\w-]+|\*|#)$`)
)

func (r *reader) readBinding(entry tomlfile.Value) {
	if !entry.Table("at", "vhost", "exchange", "key", "start", "for") {
		return
	}
	name, named := entry.Require("exchange", `"events"`).Text()
	key, _ := entry.Require("key", `"orders.#"`).Text()
	for _, site := range r.sitesOrAll(entry.Get("at")) {
		if exchange := (oracle.Place{Site: site, Vhost: vhost(entry), Name: name}); named && r.bind(entry, exchange, key) {
			r.Bindings = append(r.Bindings, Binding{Window: r.window(entry), Exchange: exchange, Key: key})
		}
	}
}

// bind tells the oracles of a client's binding, or reports why the checkers could not follow it.
func (r *reader) bind(entry tomlfile.Value, exchange oracle.Place, key string) bool {
	tooSmall := func(p Publisher) bool { return p.Exchange == exchange.Name && p.SizeBytes < minBoundBytes }
	for _, judge := range r.oracles {
		switch {
		case judge.ExchangeType(exchange) != "topic":
			entry.Report(fmt.Sprintf("the topology has no topic exchange %s at %s", tomlfile.Quote(exchange.Name), exchange.Site), "declare it there, or correct the name")
		case judge.HasAlternate(exchange):
			entry.Report("the checkers cannot follow a client's binding of an exchange that has an alternate", "use another exchange")
		case len(key) > maxKeyBytes:
			entry.Report("the key is longer than 255 bytes", "shorten it")
		case slices.ContainsFunc(r.Publishers, tooSmall):
			entry.Report("this client tells messages apart by their bodies, and some are too small", "give the exchange's publishers a size of 64B or more")
		default:
			judge.ClientsBind(exchange.Vhost, exchange.Name)
			continue
		}
		return false
	}
	return true
}

func (r *reader) readRetainer(entry tomlfile.Value) {
	if !entry.Table("at", "vhost", "exchange", "key", "keys", "rate", "clear", "ttl", "start", "for") {
		return
	}
	name, named := entry.Require("exchange", `"prices"`).Text()
	key, _ := entry.Require("key", `"price.{n}"`).Text()
	keys, _ := entry.Get("keys").Int(1, maxRetainedKeys)
	if strings.Contains(key, "{n}") != entry.Get("keys").Exists() || strings.ContainsAny(key, "*#") {
		entry.Get("key").Report("keys and {n} go together, and a key has no wildcards", `write for example key = "price.{n}" and keys = 10`)
	}
	retainer := Retainer{
		Window: r.window(entry), Interval: interval(entry.Require("rate", `"6/min"`)),
		Clears: share(entry.Get("clear")), TTL: positiveDuration(entry.Get("ttl")),
	}
	for _, site := range r.sitesOrAll(entry.Get("at")) {
		retainer.Keys = nil
		for n := range int(max(keys, 1)) {
			each := strings.NewReplacer("{site}", site, "{n}", strconv.Itoa(n)).Replace(key)
			value := &oracle.Publish{Site: site, Vhost: vhost(entry), Exchange: name, Key: each}
			if !named || retainer.Interval == 0 || !r.watch(entry, value) {
				return
			}
			retainer.Keys = append(retainer.Keys, value)
		}
		if r.messages += float64(min(retainer.For, r.Duration) / retainer.Interval); r.messages > maxMessages {
			entry.Report(fmt.Sprintf("this brings the run to more than %d messages", maxMessages), "lower the rate or the duration")
			return
		}
		r.Retainers = append(r.Retainers, retainer)
	}
}

// watch gives a retained key a live subscriber at each site that its values can reach.
func (r *reader) watch(entry tomlfile.Value, value *oracle.Publish) bool {
	if !r.bind(entry, oracle.Place{Site: value.Site, Vhost: value.Vhost, Name: value.Exchange}, value.Key) {
		return false
	}
	if r.Watched == nil {
		r.Watched = map[oracle.Place][]string{}
	}
	for _, judge := range r.oracles {
		expected, err := judge.Expect(*value)
		if err != nil || r.disturbsMessages(value, expected) {
			entry.Report("the checkers cannot follow the retained key "+tomlfile.Quote(value.Key)+" into a queue, or through a backlog that drops other messages too",
				"use keys that nothing is bound to, or an exchange of their own")
			return false
		}
		for _, entrance := range expected.Entrances {
			if at := entrance.Exchange; entrance.Direct && !slices.Contains(r.Watched[at], value.Key) {
				r.Watched[at] = append(r.Watched[at], value.Key)
			}
		}
	}
	return true
}

func (r *reader) disturbsMessages(value *oracle.Publish, expected *oracle.Expectation) bool {
	return slices.ContainsFunc(expected.Outcomes, func(outcome oracle.Outcome) bool { return len(outcome) > 0 }) ||
		len(expected.Backlogs) > 0 && slices.ContainsFunc(r.Publishers, func(p Publisher) bool { return p.Vhost == value.Vhost && p.Exchange == value.Exchange })
}

func (r *reader) readDevice(entry tomlfile.Value) {
	if !entry.Table("name", "at", "key", "stay", "away", "start") {
		return
	}
	device := Device{Start: r.window(entry).Start, Stay: positiveDuration(entry.Get("stay"))}
	device.Away = cmp.Or(positiveDuration(entry.Get("away")), time.Second)
	device.Name, _ = entry.Require("name", `"pump"`).Text()
	device.Key, _ = entry.Require("key", `"orders.#"`).Text()
	switch {
	case !plainWord.MatchString(device.Name) || slices.ContainsFunc(r.Devices, func(other Device) bool { return other.Name == device.Name }):
		entry.Get("name").Report("a device needs a name of its own", "use up to 64 letters, digits and dashes")
	case !plainPattern.MatchString(device.Key):
		entry.Get("key").Report("this cannot be written as an MQTT filter", `use plain words, "*" and a last "#", like "orders.*.new"`)
	case device.Away < time.Second:
		entry.Get("away").Report("a device is away for at least a second", "lengthen it")
	}
	stops := entry.Require("at", `["north", "south"]`)
	if sites, _ := r.sites(stops); len(sites) == 0 {
		return
	}
	for _, stop := range stops.List() {
		sites, _ := r.sites(stop)
		for _, site := range sites {
			status := &oracle.Publish{Site: site, Vhost: "/", Exchange: MQTTExchange, Key: "status." + device.Name}
			if !r.watch(entry, status) {
				return
			}
			device.Stops = append(device.Stops, status)
		}
	}
	r.Devices = append(r.Devices, device)
}
