package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology/endpoint"
	"github.com/ferrymq/ferry/topology/internal/fanout"
)

// setting is a key of the file with its value spelled out in full, or "" for the default.
// Diff compares these, and Graph shows them.
type setting struct{ key, value string }

type settings []setting

func (s settings) String() string {
	var parts []string
	for _, each := range s {
		if each.value == "true" {
			parts = append(parts, each.key)
		} else if each.value != "" {
			parts = append(parts, each.key+" "+each.value)
		}
	}
	return strings.Join(parts, ", ")
}

// unless formats a value, except for the default one.
func unless[T comparable](value, byDefault T) string {
	if value == byDefault {
		return ""
	}
	return fmt.Sprint(value)
}

func quoteUnlessEmpty(text string) string { return unless(fmt.Sprintf("%q", text), `""`) }

type unit struct {
	name  string
	scale int64
}

var (
	countUnits     = []unit{{"", 1}}
	sizeUnits      = []unit{{"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3}, {"B", 1}}
	bandwidthUnits = []unit{{"Gbit", 1e9}, {"Mbit", 1e6}, {"kbit", 1e3}, {"bit", 1}}
	durationUnits  = []unit{{"d", int64(24 * time.Hour)}, {"h", int64(time.Hour)}, {"m", int64(time.Minute)}, {"s", 1e9}, {"ms", 1e6}, {"ns", 1}}
)

// inUnits formats an amount exactly, in the largest unit that divides it. Zero is "".
func inUnits(amount int64, units []unit) string {
	if amount == 0 {
		return ""
	}
	u := units[slices.IndexFunc(units, func(u unit) bool { return amount%u.scale == 0 })]
	return fmt.Sprint(amount/u.scale, u.name)
}

// formatLimit tells a limit of zero from none.
func formatLimit[T ~int64](limit *T, units []unit) string {
	if limit == nil {
		return ""
	}
	return cmp.Or(inUnits(int64(*limit), units), "0")
}

func linkSettings(l Link) settings {
	return settings{
		{"cost", fmt.Sprint(l.Cost)}, {"bandwidth", inUnits(l.BitsPerSecond, bandwidthUnits)},
		{"metered", unless(l.Metered, false)}, {"transport", l.Transport}, {"stripes", unless(l.Stripes, 0)},
		{"max_delay", inUnits(int64(l.MaxDelay), durationUnits)},
	}
}

func (d *declaration) settings() settings {
	if !d.queue {
		x, unrouted := d.exchange, ""
		if x.DropUnrouted {
			unrouted = unroutedDrop
		}
		return settings{
			{"type", x.Type}, {"alternate", quoteUnlessEmpty(x.Alternate)},
			{"delayed", unless(x.Delayed, false)}, {"dedupe", unless(x.Dedupe, false)}, {"internal", unless(x.Internal, false)},
			{"hash_header", quoteUnlessEmpty(x.HashHeader)}, {"hash_property", x.HashProperty},
			{"unrouted", unrouted}, {"client_arguments", formatClientArguments(x.ClientArguments)},
		}
	}
	q := d.options
	kind, overflow, deadLetter := "", unless(q.Overflow, Reject), quoteUnlessEmpty(q.DeadLetter)
	deadLetterKey := quoteUnlessEmpty(q.DeadLetterKey)
	if q.DeadLetterEmptyKey {
		deadLetterKey = `""`
	}
	if q.Quorum {
		kind = quorumType
	}
	if q.Stream {
		kind = streamType
	}
	if q.DeadLetterRejected {
		overflow = rejectDeadLetter
	}
	if q.DeadLetterDefault {
		deadLetter = `""`
	}
	return settings{
		{"type", kind}, {"max_age", inUnits(int64(q.MaxAge), durationUnits)},
		{"ttl", formatLimit(q.TTL, durationUnits)}, {"max_length", formatLimit(q.MaxLength, countUnits)}, {"max_bytes", formatLimit(q.MaxBytes, sizeUnits)},
		{"overflow", overflow}, {"dead_letter", deadLetter}, {"dead_letter_key", deadLetterKey},
		{"max_priority", unless(q.MaxPriority, 0)}, {"delivery_limit", formatLimit(q.DeliveryLimit, countUnits)},
		{"single_active_consumer", unless(q.SingleActive, false)}, {"dispatch", q.Dispatch}, {"group_by", quoteUnlessEmpty(q.GroupBy)},
		{"dedupe", unless(q.Dedupe, false)}, {"durability", q.Durability}, {"consumer_timeout", inUnits(int64(q.ConsumerTimeout), durationUnits)},
		{"expires", inUnits(int64(q.Expires), durationUnits)}, {"auto_delete", unless(q.AutoDelete, false)},
		{"client_arguments", formatClientArguments(q.ClientArguments)},
	}
}

func (b *bindingRule) settings() settings {
	s := settings{{"key", ""}, {"where", ""}, {"headers", ""}, {"match", ""}}
	if b != nil && (b.hasKey || b.weight != "") {
		s[0].value = fmt.Sprintf("%q", b.key+b.weight)
	}
	if b != nil {
		s[1].value = quoteUnlessEmpty(b.where.String())
		s[2].value, s[3].value = b.headers.formatSites(), b.headers.match
	}
	return s
}

func (l Lane) settings() settings {
	b := l.Backlog
	s := settings{
		{"priority", unless(l.Priority, Normal)}, {"max_bytes", inUnits(b.MaxBytes, sizeUnits)},
		{"max_age", inUnits(int64(b.MaxAge), durationUnits)}, {"overflow", unless(b.Overflow, Block)}, {"keep", ""},
	}
	if b.KeepLatest {
		s[len(s)-1].value = "latest"
	}
	return s
}

func (f *federation) settings() settings {
	keys := strings.Trim(fmt.Sprintf("%q", slices.Sorted(slices.Values(f.Keys))), "[]")
	return append(settings{
		{"keys", keys}, {"where", quoteUnlessEmpty(f.Where.String())}, {"max_hops", unless(f.MaxHops, fanout.NoHopLimit)}, {"demand", unless(f.Demand, false)},
	}, f.lane.settings()...)
}

func (s *shovelRule) settings() settings {
	own := settings{{"new key", ""}, {"balance", unless(s.balance, Nearest)}}
	if s.rewrite {
		own[0].value = fmt.Sprintf("%q", s.toKey)
	}
	return slices.Concat(s.binding.settings(), own, s.transform.settings(), s.lane.settings())
}

// addressSettings are the site's address, or else its replicas.
func addressSettings(s Site) settings {
	if len(s.Replicas) == 0 {
		return settings{{"address", s.Address}, {"replicas", ""}}
	}
	var replicas []string
	for _, replica := range s.Replicas {
		replicas = append(replicas, replica.Name+"="+replica.Address)
	}
	return settings{{"address", ""}, {"replicas", strings.Join(replicas, " ")}}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (t *Topology) siteSettings(site int) settings {
	s := t.sites.At(site)
	var labels []string
	for _, key := range sortedKeys(s.Labels) {
		labels = append(labels, fmt.Sprintf("%q", key+"="+s.Labels[key]))
	}
	return append(addressSettings(s), settings{
		{"labels", strings.Join(labels, " ")}, {"relay", unless(s.Relay, false)},
		{"offline", inUnits(int64(s.Offline), durationUnits)}, {"manages", formatSites(t.Managed(s.Name))},
	}...)
}

func brokerSettings(b endpoint.Broker, end string) settings {
	return append(settings{
		{end + " uri", b.String()}, {end + " password_file", quoteUnlessEmpty(b.PasswordFile)}, {end + " password_env", b.PasswordEnv},
		{end + " ca_file", quoteUnlessEmpty(b.CAFile)}, {end + " cert_file", quoteUnlessEmpty(b.CertFile)}, {end + " key_file", quoteUnlessEmpty(b.KeyFile)},
		{end + " sasl", b.SASL},
	}, webhookSettings(b.Webhook, end)...)
}

// webhookSettings has every key even for an end that is no webhook, because Diff compares settings by position.
func webhookSettings(w *endpoint.Webhook, end string) settings {
	w = cmp.Or(w, &endpoint.Webhook{})
	var headers []string
	for _, name := range slices.Sorted(maps.Keys(w.Headers)) {
		headers = append(headers, fmt.Sprintf("%s: %q", name, w.Headers[name]))
	}
	return settings{
		{end + " query", w.Query}, {end + " headers", strings.Join(headers, ", ")}, {end + " token_file", quoteUnlessEmpty(w.TokenFile)},
		{end + " token_header", w.TokenHeader}, {end + " signing_key_file", quoteUnlessEmpty(w.SigningKeyFile)},
		{end + " batch", unless(w.Batch, 0)}, {end + " concurrency", unless(w.Concurrency, 0)}, {end + " timeout", unless(w.Timeout, 0)},
	}
}
