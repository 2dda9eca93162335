package topology

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// EachVhost, as the Vhost of a Limit, gives every vhost that limit of its own.
const EachVhost = "*"

const (
	maxCountLimit   = 1 << 31
	maxMessageBytes = 128 << 20
)

// Limit is one key of a [[limit]] entry.
type Limit struct {
	Vhost string  // empty for the node as a whole
	Name  string  // the key, such as "connections"
	Value float64 // bytes, a count, or messages a second
}

type limitRule struct {
	Limit
	at   siteSet
	line int
}

var (
	sizeLimits  = []string{"memory", "disk", "message_size"}
	countLimits = []string{"connections", "channels", "consumers", "sessions", "queues", "exchanges", "bindings"}
	rateLimits  = []string{"publish_rate", "deliver_rate"}
)

// Limits returns those of a site in the order of the file. Where two set the same limit, the later holds.
func (t *Topology) Limits(site string) (limits []Limit) {
	here, found := t.sites.Find(site)
	for _, rule := range t.limits {
		if found && rule.at.Has(here) {
			limits = append(limits, rule.Limit)
		}
	}
	return limits
}

// ReadLimits reads the [[limit]] entries of one node's settings, and reports mistakes in their document.
func ReadLimits(list tomlfile.Value) (limits []Limit) {
	for _, entry := range list.List() {
		field.Refuse(entry, "has no effect in a node's own settings", "remove it, or move the entry to the topology", "at")
		for _, rule := range readLimitEntry(entry) {
			limits = append(limits, rule.Limit)
		}
	}
	return limits
}

// ParseLimit reads one limit's value as a file formats it, without the quotes: "500", "2GiB" or "100/s".
func ParseLimit(vhost, name, text string) (Limit, error) {
	if names := slices.Concat(sizeLimits, countLimits, rateLimits); !slices.Contains(names, name) {
		return Limit{}, fmt.Errorf("there is no limit %s; %s", quote(name), tomlfile.Suggest(name, names))
	}
	if _, err := strconv.ParseInt(text, 10, 64); err != nil {
		text = strconv.Quote(text)
	}
	document := tomlfile.Decode([]byte(name + " = " + text))
	rules := readLimitEntry(document.Root())
	if problems := document.Problems(); len(problems) > 0 {
		return Limit{}, errors.New(problems[0].Message + "; " + problems[0].Fix)
	}
	return Limit{vhost, name, rules[0].Value}, nil
}

func readLimitEntry(entry tomlfile.Value) (rules []limitRule) {
	names := slices.Concat(sizeLimits, countLimits, rateLimits)
	if !entry.Table(slices.Concat(names, []string{"vhost", "at"})...) {
		return nil
	}
	vhost := field.Vhost(entry, "")
	for _, name := range names {
		if value := entry.Get(name); value.Exists() {
			rules = append(rules, limitRule{Limit: Limit{vhost, name, readLimitValue(name, value)}})
		}
	}
	if len(rules) == 0 {
		entry.Report("this entry sets no limit", "add one of "+strings.Join(names, ", "))
	}
	return rules
}

func readLimitValue(name string, value tomlfile.Value) float64 {
	if slices.Contains(countLimits, name) {
		count, _ := value.Int(1, maxCountLimit)
		return float64(count)
	}
	amount, ok := 0.0, false
	if slices.Contains(rateLimits, name) {
		amount, ok = value.Rate()
	} else {
		bytes, given := value.Size()
		amount, ok = float64(bytes), given
	}
	if ok && amount == 0 {
		value.Report("a limit cannot be zero", "give a larger one, or remove the key for the default")
	} else if name == "message_size" && amount > maxMessageBytes {
		value.Report("no message can be larger than 128 MiB", `write "128MiB" or less`)
	}
	return amount
}

// readLimitRules comes last, when it is known which vhosts there are.
func (r *reader) readLimitRules(list []tomlfile.Value) {
	for _, entry := range list {
		at := r.sites.Everyone
		if given := entry.Get("at"); given.Exists() {
			at = r.sets.Set(given)
		}
		rules := readLimitEntry(entry)
		for _, rule := range rules {
			rule.at, rule.line = at, entry.Get(rule.Name).Line()
			r.limits = append(r.limits, rule)
		}
		if len(rules) == 0 || entry.Saturated() {
			continue
		}
		if vhost, known := rules[0].Vhost, r.vhosts(); vhost != "" && vhost != EachVhost && !slices.Contains(known, vhost) {
			entry.Get("vhost").Report("nothing else in the file uses vhost "+quote(vhost), tomlfile.Suggest(vhost, known))
		}
	}
}

func (t *Topology) vhosts() []string {
	found := []string{field.DefaultVhost}
	for _, d := range t.declared() {
		found = append(found, d.vhost)
	}
	for _, f := range t.federations {
		found = append(found, f.subject.vhost)
	}
	for _, s := range t.shovels {
		found = append(found, s.source.vhost, s.target.vhost)
	}
	for _, u := range t.users {
		found = append(found, u.Permission.Vhost)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// limitFacts describes the limits that hold at a site.
func (t *Topology) limitFacts(site string) map[subject][]settings {
	facts := map[subject][]settings{}
	here, found := t.sites.Find(site)
	for _, rule := range t.limits {
		if name := rule.Name; found && rule.at.Has(here) {
			if rule.Vhost != "" {
				name += "@" + rule.Vhost
			}
			facts[subject{"limit", name}] = []settings{{{"value", strconv.FormatFloat(rule.Value, 'f', -1, 64)}}}
		}
	}
	return facts
}
