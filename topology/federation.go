package topology

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/fanout"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const maxKeys = 1024

var misspeltDestinationMark = regexp.MustCompile(`(?i)\$?\{+\s*to\s*\}+`)

// federation is one [[federation]] entry.
type federation struct {
	laneRule
	subject resource
	fanout.Filter
}

func (r *reader) readFederations(entries []tomlfile.Value) {
	r.flowOf = map[resource]*flow{}
	for _, entry := range entries {
		f := r.readFederation(entry)
		if f == nil {
			continue
		}
		r.federations = append(r.federations, f)
		if f.subject.queue {
			r.joinSharedQueue(entry, f)
			continue
		}
		r.checkFederationLane(entry, f)
		if r.flowOf[f.subject] == nil {
			r.flowOf[f.subject] = &flow{subject: f.subject, graph: fanout.NewGraph(r.sites, f.subject.vhost, f.subject.name)}
			r.flows = append(r.flows, r.flowOf[f.subject])
		}
		r.flowOf[f.subject].add(f)
	}
}

// readFederation returns nil for an entry with too much wrong to compare it with others.
func (r *reader) readFederation(entry tomlfile.Value) *federation {
	if !entry.Table("name", "exchange", "queue", "vhost", "from", "to", "across", "keys", "where", "max_hops", "demand", "priority", "backlog") {
		return nil
	}
	f := &federation{laneRule: laneRule{kind: "federation"}, Filter: fanout.Filter{MaxHops: fanout.NoHopLimit}}
	var subject tomlfile.Value
	f.subject, subject = readSubject(entry, field.Vhost(entry, field.DefaultVhost), "a federation")
	r.readDirection(entry, f)
	if !f.subject.queue {
		f.carries[0] = f.subject
	}
	r.readLane(entry, &f.laneRule, f.subject.laneName())
	r.requirePresence(subject, f.subject, f.from.Union(f.to))
	if f.subject.queue {
		refuseOnQueue(entry, f.lane.Backlog)
		r.refuseStream(subject, f.subject, f.from.Union(f.to), "be shared")
	} else {
		r.readFilters(entry, f)
		r.refuseChoosing(subject, f.subject, f.from.Union(f.to), "be federated")
	}
	if !f.subject.named() || f.from == nil || f.to == nil {
		return nil
	}
	if !r.signed {
		r.refuseOrdered(subject, f)
	}
	return f
}

// readSubject reads the "exchange" or the "queue" of a table that must have exactly one.
func readSubject(table tomlfile.Value, vhost, owner string) (resource, tomlfile.Value) {
	exchange, queue := table.Get("exchange"), table.Get("queue")
	switch {
	case exchange.Exists() && queue.Exists():
		queue.Report(owner+` has both "exchange" and "queue"`, "keep one of them")
	case exchange.Exists():
		return resource{vhost: vhost, name: field.Name(exchange)}, exchange
	case queue.Exists():
		return resource{vhost: vhost, name: field.Name(queue), queue: true}, queue
	default:
		table.Report(owner+` has neither "exchange" nor "queue"`, "add one of them")
	}
	return resource{}, table
}

func (r *reader) readDirection(entry tomlfile.Value, f *federation) {
	if across := entry.Get("across"); across.Exists() {
		field.Refuse(entry, `cannot stand beside "across"`, `use either "across", or "from" and "to"`, "from", "to")
		f.from = r.sets.Set(across)
		f.to = f.from
		return
	}
	if !entry.Get("from").Exists() && !entry.Get("to").Exists() {
		entry.Report("the federation names no sites", `add "from" and "to", or "across" for both ways`)
		return
	}
	f.from, f.to = r.sets.Set(entry.Require("from", `"edge"`)), r.sets.Set(entry.Require("to", `"hub"`))
}

func (r *reader) readFilters(entry tomlfile.Value, f *federation) {
	keys := entry.Get("keys")
	items := keys.List()
	if keys.Exists() && (len(items) == 0 || len(items) > maxKeys) {
		keys.Report(fmt.Sprintf(`"keys" has %d patterns, and takes 1 to %d`, len(items), maxKeys), "use wildcards, or remove it to carry every message")
		items = nil
	}
	for _, item := range items {
		if key, ok := r.readKey(item); ok {
			f.Keys = append(f.Keys, key)
			if strings.Count(key, fanout.DestinationPlace) > 1 && !r.signed {
				item.Report(fmt.Sprintf("the key %s has %s more than once", quote(key), fanout.DestinationPlace), "write * for the others")
			}
			for _, mark := range misspeltDestinationMark.FindAllString(key, -1) {
				if mark != fanout.DestinationPlace && !r.signed {
					item.Report(quote(mark)+" would not be replaced by a site's name", "write "+fanout.DestinationPlace)
				}
			}
		}
	}
	if slices.Contains(f.Keys, "#") {
		f.Keys = nil
	}
	f.Where = readSelector(entry.Get("where"))
	if hops, ok := entry.Get("max_hops").Int(1, fanout.NoHopLimit); ok {
		f.MaxHops = int(hops)
	}
	f.Demand, _ = entry.Get("demand").Bool()
}

func refuseOnQueue(entry tomlfile.Value, backlog Backlog) {
	field.Refuse(entry, "has no effect on a queue federation", "remove it, or federate the exchange instead", "keys", "where", "max_hops", "demand")
	const why = "does not apply to a queue federation, where work waits in the queue until a site asks for it"
	table := entry.Get("backlog")
	field.Refuse(table, why, `set "ttl" on the queue instead`, "max_age")
	if backlog.Overflow != Block {
		field.Refuse(table, why, `set "overflow" on the queue instead`, "overflow")
	}
	if backlog.KeepLatest {
		field.Refuse(table, why, "remove it", "keep")
	}
}
