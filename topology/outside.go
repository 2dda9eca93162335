package topology

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/endpoint"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
)

// OutsideEnd is the end of a shovel on an outside AMQP 0-9-1 broker, on Kafka or at a webhook, at the site that dials it.
// The site's configuration declares a staging queue or exchange for it, which the Shovel reads or fills like any other.
type OutsideEnd struct {
	Lane    string
	Inbound bool // messages come from the outside broker
	// Staging is in the default vhost: a fanout exchange that takes an inbound end's messages,
	// or the queue in which those of an outbound end wait for its confirms.
	Staging string
	Broker  endpoint.Broker

	// An inbound end consumes Queue, which is its own and bound by Key if Exchange is set.
	// An outbound end has either a Queue or an Exchange.
	Queue, Exchange, Key string
	Topic                string // in place of those, on Kafka
	Sender               string // tells this site's messages from any other's, in the ids that Kafka and webhooks get

	Mark   string   // what this end adds to a message's trail, or "" if it keeps none
	Echoes []string // a message with one of these in its trail has been at the target already
}

// StagingPrefix starts the name of every staging queue and exchange. Clients cannot declare such a name.
const StagingPrefix = reservedPrefix + "shovel."

// stagedBytes limits an outbound staging queue, so that a long outage backs up into the shovel's lane.
const stagedBytes = 16 << 20

// nameAfter joins a prefix and a lane's name, or a digest of one that is unwieldy. Both brokers
// store the result, so its spelling is fixed.
func (s *shovelRule) nameAfter(prefix string) string {
	if name := prefix + s.name; s.name != "" && len(name) <= field.MaxNameBytes {
		return name
	}
	// No rule's name holds a colon.
	digest := sha256.Sum256([]byte(prefix + s.lane.Name))
	return fmt.Sprintf("%s:%x", strings.ToValidUTF8(prefix[:min(len(prefix), 200)], ""), digest[:8])
}

// local returns what the site uses for one of the shovel's ends.
func (s *shovelRule) local(end resource, inbound bool) resource {
	if end.broker == "" {
		return end
	}
	return resource{vhost: field.DefaultVhost, name: s.nameAfter(StagingPrefix), queue: !inbound}
}

func (t *Topology) addOutsideEnds(config *SiteConfig, s *shovelRule, site int) {
	staging := s.nameAfter(StagingPrefix)
	if s.source.broker != "" && s.from.Has(site) {
		end := OutsideEnd{Lane: s.lane.Name, Inbound: true, Staging: staging, Broker: s.fromBroker, Queue: s.source.name}
		if !s.source.queue {
			end.Queue = s.nameAfter(fmt.Sprintf("ferry.%s.%s.", t.network, t.sites.Name(site)))
			if end.Exchange, end.Key = s.source.name, "#"; s.binding.hasKey {
				end.Key = t.keyAt(s.binding, site)
			}
			end.Mark, end.Echoes = t.markOf(s), t.echoesOf(s)
		}
		if s.source.protocol == endpoint.Kafka {
			end.Topic, end.Queue, end.Exchange, end.Key = s.source.name, "", "", ""
		}
		config.Exchanges = append(config.Exchanges, Exchange{Vhost: field.DefaultVhost, Name: staging, Type: match.FanoutType})
		config.Outside = append(config.Outside, end)
	}
	// Shovels that share a name share their outbound end too.
	added := slices.ContainsFunc(config.Outside, func(end OutsideEnd) bool { return !end.Inbound && end.Lane == s.lane.Name })
	if s.target.broker != "" && s.to.Has(site) && !added {
		end := OutsideEnd{Lane: s.lane.Name, Staging: staging, Broker: s.toBroker, Exchange: s.target.name}
		if s.target.queue {
			end.Queue, end.Exchange = s.target.name, ""
		}
		if s.target.protocol != endpoint.AMQP {
			end.Exchange, end.Sender = "", t.network+"/"+t.sites.Name(site)
		}
		if s.target.protocol == endpoint.Kafka {
			end.Topic = s.target.name
		}
		// Between two outside brokers, the inbound end has seen to the trail.
		if !s.source.queue && s.source.broker == "" {
			end.Mark, end.Echoes = t.markOf(s), t.echoesOf(s)
		}
		config.Queues = append(config.Queues, Queue{
			Vhost: field.DefaultVhost, Name: staging, MaxBytes: new(int64(stagedBytes)), Overflow: Reject,
			TTL: optional(s.lane.Backlog.MaxAge, s.lane.Backlog.MaxAge > 0), Durability: "sync",
		})
		config.Outside = append(config.Outside, end)
	}
}

// marks reports whether the shovel adds itself to a message's trail, the header that prevents loops. A shovel
// from a queue does not, because it moves the only copy and so must never skip a message.
func (s *shovelRule) marks() bool {
	return !s.source.queue && (s.source.broker != "" || s.target.broker != "")
}

func (t *Topology) markOf(s *shovelRule) string { return s.nameAfter(t.network + "/") }

// echoesOf returns the marks of a shovel and of those that copy out of its target.
func (t *Topology) echoesOf(s *shovelRule) (marks []string) {
	for _, other := range t.shovels {
		if other == s || t.reverses(other, s) {
			marks = append(marks, t.markOf(other))
		}
	}
	slices.Sort(marks)
	return slices.Compact(marks)
}

// reverses reports whether what the first shovel has copied came out of the second one's target.
func (t *Topology) reverses(first, second *shovelRule) bool {
	if !first.marks() || first.source != second.target {
		return false
	}
	sites := t.sharing(second.target, second.to)
	if f := t.flowOf[second.target]; f != nil {
		sites = f.graph.ReachableFrom(sites, 0, "#")
	}
	return sites.Overlaps(first.from)
}

// sharing returns the sites that mean the same thing by a name as the given ones do. An outside
// broker is the same from everywhere, unless it is on loopback.
func (t *Topology) sharing(what resource, sites siteSet) siteSet {
	if what.broker == "" || endpoint.OnLoopback(what.broker) {
		return sites
	}
	return t.sites.Everyone
}

// endsEcho reports whether the trail stops what one shovel has delivered before a second carries it on.
func (t *Topology) endsEcho(first, second *shovelRule) bool {
	return second != nil && second != first && second.marks() && t.reverses(first, second)
}

func (a *linter) checkOutside(s *shovelRule) {
	if s.source.broker != "" && s.from.Count() > 1 && !endpoint.OnLoopback(s.source.broker) {
		effect := "each would bring its own copy of every message"
		if s.source.queue {
			effect = "they would compete for its messages, which then keep no order"
		}
		a.warn(s.line, fmt.Sprintf("%s all read %s, so %s", a.sites.List(s.from), s.source, effect), `name one site in "from"`)
	}
}

// leave records a copy that a site hands to an outside broker, whose bindings the file does not know.
func (e *explainer) leave(j messageCopy, s *shovelRule) {
	if e.visited[j.location] {
		return
	}
	e.visited[j.location] = true
	d := Delivery{Site: e.sites.Name(j.site), Vhost: s.toBroker.Vhost, Broker: j.broker, Exchange: j.name, Key: j.key, Lane: j.lane, Path: j.path, Rules: j.rules,
		Notes: extended(j.notes, "an outside broker gets it at least once, and routes it by its own rules")}
	switch {
	case j.protocol == endpoint.HTTP:
		d.Webhook, d.Exchange, d.Notes = j.name, "", extended(j.notes, "it is posted at least once, with the same Idempotency-Key each time")
	case j.protocol == endpoint.Kafka:
		d.Topic, d.Exchange, d.Notes = j.name, "", extended(j.notes, "Kafka gets it at least once, with the routing key as the record's key")
	case j.queue:
		d.Queue, d.Exchange, d.Key = j.name, "", j.name
	}
	for _, o := range e.routeEdges[j.resource] {
		switch {
		case !e.sharing(j.resource, o.at).Has(j.site):
		case e.endsEcho(s, o.shovel):
			d.Notes = append(d.Notes, o.String()+" does not bring it back")
		default:
			d.Notes = append(d.Notes, o.String()+" may carry it on from there")
		}
	}
	e.found = append(e.found, d)
}

// target is what gets the message.
func (d Delivery) target() resource {
	switch {
	case d.Webhook != "":
		return resource{vhost: d.Vhost, name: d.Webhook, broker: d.Broker, protocol: endpoint.HTTP}
	case d.Topic != "":
		return resource{vhost: d.Vhost, name: d.Topic, broker: d.Broker, protocol: endpoint.Kafka}
	}
	return resource{vhost: d.Vhost, name: d.Queue + d.Exchange, queue: d.Exchange == "", broker: d.Broker}
}

// heading names a delivery's target, which the given sites have or dial.
func (d Delivery) heading(sites string) string {
	if d.Broker != "" {
		return fmt.Sprintf("%s, reached from %s", d.target(), sites)
	}
	return fmt.Sprintf("%s at %s", d.target(), sites)
}

func countTargets(deliveries []Delivery) string {
	counts := map[string]int{}
	for _, d := range deliveries {
		counts[d.target().kind()]++
	}
	var parts []string
	for _, noun := range []string{"queue", "outside exchange", "webhook", "Kafka topic"} {
		if count := counts[strings.TrimPrefix(noun, "outside ")]; count > 0 {
			parts = append(parts, counted(count, noun))
		}
	}
	return cmp.Or(strings.Join(parts, " and "), counted(0, "queue"))
}

// boxNotes describes a shovel's end in lines short enough for a box.
func (r resource) boxNotes() []string {
	if r.broker == "" {
		return []string{r.kind() + " " + r.changeName()}
	}
	if r.protocol != endpoint.AMQP {
		return []string{r.kind() + " " + r.name, "on " + r.broker}
	}
	return []string{r.kind() + " " + r.name, "on the outside broker", r.broker}
}
