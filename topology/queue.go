package topology

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Queue is a queue that the topology declares. A nil limit means none.
type Queue struct {
	Vhost, Name         string
	TTL                 *time.Duration
	MaxLength, MaxBytes *int64
	Overflow            Overflow // Reject or DropOldest; it means nothing for a stream
	DeadLetter          string   // an exchange in the same vhost
	DeadLetterKey       string   // "": a dead letter keeps its routing key
	DeadLetterEmptyKey  bool     // unless this is set, and it gets the empty one
	DeadLetterDefault   bool     // dead letters go through the default exchange, to the queue that their key names
	DeadLetterRejected  bool     // what Reject refuses is dead-lettered too

	Quorum bool          // it keeps every message, whatever its delivery mode
	Stream bool          // it keeps what has been read, up to MaxAge and MaxBytes
	MaxAge time.Duration // streams only

	Expires    time.Duration // it is deleted once unused for this long; 0 is never
	AutoDelete bool          // it is deleted once its last consumer goes

	ConsumerTimeout time.Duration // how long a consumer may leave a delivery unacknowledged; 0 is for ever

	MaxPriority   int
	DeliveryLimit *int64 // redeliveries allowed
	SingleActive  bool   // one consumer at a time gets everything
	Dispatch      string // "round-robin", "random" or "first-come"; "" is unset
	GroupBy       string // messages with one value of this header stay with one consumer
	Dedupe        bool   // it drops a resent message, known by its message id
	Durability    string // "sync", "relaxed" or "transient"; "" is unset

	// ClientArguments are accepted from clients and shown to them, and have no effect. The value "*" stands for any.
	ClientArguments map[string]any
}

// Limited reports whether the queue can be full.
func (q Queue) Limited() bool { return q.MaxLength != nil || q.MaxBytes != nil }

const (
	quorumType       = "quorum"
	streamType       = "stream"
	rejectDeadLetter = "reject-dead-letter"
)

// classicKeys are the options that a stream does not take.
var classicKeys = []string{
	"ttl", "max_length", "overflow", "dead_letter", "dead_letter_key", "expires", "auto_delete",
	"max_priority", "delivery_limit", "single_active_consumer", "dispatch", "group_by",
}

func (r *reader) readQueue(entry tomlfile.Value) *declaration {
	entry.Table(append([]string{"name", "at", "bind", "vhost", "type", "max_age", "max_bytes", "dedupe", "durability", "consumer_timeout", "client_arguments"}, classicKeys...)...)
	d := r.declare(entry, true)
	d.options = Queue{Vhost: d.vhost, Name: d.name, Overflow: Reject, ClientArguments: readClientArguments(entry)}
	q := &d.options
	q.MaxBytes = optional(entry.Get("max_bytes").Size())
	q.ConsumerTimeout = readWhole(entry, "consumer_timeout", time.Millisecond, "milliseconds")
	q.Dedupe, _ = entry.Get("dedupe").Bool()
	q.Durability, _ = entry.Get("durability").Choice("sync", "relaxed", "transient")
	kind, _ := entry.Get("type").Choice("classic", quorumType, streamType)
	if named, given := q.ClientArguments["x-queue-type"]; given && named != cmp.Or(kind, "classic") {
		entry.Get("client_arguments").Report(`"x-queue-type" differs from the queue's "type"`, "make them agree")
	}
	if q.Quorum, q.Stream = kind == quorumType, kind == streamType; q.Stream {
		q.MaxAge = readWhole(entry, "max_age", time.Second, "seconds")
		field.Refuse(entry, "does not apply to a stream", `remove it; a stream is limited by "max_age" and "max_bytes"`, classicKeys...)
		return d
	}
	field.Refuse(entry, "applies only to a stream", `use "ttl", or add type = "stream"`, "max_age")
	q.Expires = readWhole(entry, "expires", time.Millisecond, "milliseconds")
	if q.AutoDelete, _ = entry.Get("auto_delete").Bool(); q.AutoDelete && q.Quorum {
		field.Refuse(entry, "does not apply to a quorum queue", `use "expires"`, "auto_delete")
	}
	readLimits(entry, q)
	readDispatch(entry, q)
	r.readDeadLetter(entry, d)
	return d
}

func optional[T any](value T, given bool) *T {
	if !given {
		return nil
	}
	return &value
}

// readWhole reads a duration that clients can give only in whole units.
func readWhole(entry tomlfile.Value, key string, unit time.Duration, units string) time.Duration {
	span := field.Positive(entry.Get(key), tomlfile.Value.Duration)
	requireWhole(entry, key, span%unit, units)
	return span
}

func requireWhole(entry tomlfile.Value, key string, remainder time.Duration, units string) {
	if remainder != 0 {
		entry.Get(key).Report(fmt.Sprintf("%q is counted in whole %s", key, units), "round it")
	}
}

func readLimits(entry tomlfile.Value, q *Queue) {
	if q.TTL = optional(entry.Get("ttl").Duration()); q.TTL != nil {
		requireWhole(entry, "ttl", *q.TTL%time.Millisecond, "milliseconds")
	}
	q.MaxLength = optional(entry.Get("max_length").Int(0, math.MaxInt64))
	q.DeliveryLimit = optional(entry.Get("delivery_limit").Int(0, math.MaxInt64))
	switch overflow, _ := entry.Get("overflow").Choice(Reject.String(), DropOldest.String(), rejectDeadLetter); overflow {
	case DropOldest.String():
		q.Overflow = DropOldest
	case rejectDeadLetter:
		q.DeadLetterRejected = true
	}
	if !entry.Get("max_length").Exists() && !entry.Get("max_bytes").Exists() {
		field.Refuse(entry, "has no effect on a queue without a limit", `add "max_length" or "max_bytes"`, "overflow")
	}
}

func readDispatch(entry tomlfile.Value, q *Queue) {
	priority, _ := entry.Get("max_priority").Int(1, math.MaxUint8)
	q.MaxPriority = int(priority)
	q.Dispatch, _ = entry.Get("dispatch").Choice("round-robin", "random", "first-come")
	q.GroupBy = field.Name(entry.Get("group_by"))
	if q.SingleActive, _ = entry.Get("single_active_consumer").Bool(); q.SingleActive {
		field.Refuse(entry, "has no effect with a single active consumer", `remove it, or "single_active_consumer"`, "dispatch", "group_by")
	}
}

func (r *reader) readDeadLetter(entry tomlfile.Value, d *declaration) {
	q := &d.options
	exchange, key := entry.Get("dead_letter"), entry.Get("dead_letter_key")
	if q.DeadLetterDefault = exchange.Raw() == ""; !q.DeadLetterDefault {
		q.DeadLetter = field.Name(exchange)
		r.requirePresence(exchange, resource{vhost: d.vhost, name: q.DeadLetter}, d.at)
	}
	q.DeadLetterKey, _ = r.readKey(key)
	q.DeadLetterEmptyKey = key.Raw() == ""
	if !exchange.Exists() {
		field.Refuse(entry, "has no effect without a dead-letter exchange", `add "dead_letter"`, "dead_letter_key")
		if q.DeadLetterRejected {
			field.Refuse(entry, `cannot be "`+rejectDeadLetter+`" without a dead-letter exchange`, `add "dead_letter", or use "reject"`, "overflow")
		}
	}
}

// refuseOrdered reports a federation that would hand a queue's messages to other sites' consumers, where its options keep them with one.
func (r *reader) refuseOrdered(v tomlfile.Value, f *federation) {
	for _, d := range r.queues.byName[f.subject] {
		key := "group_by"
		if d.options.SingleActive {
			key = "single_active_consumer"
		}
		if (d.options.SingleActive || d.options.GroupBy != "") && d.at.Overlaps(f.from) && f.crosses() {
			v.Report(fmt.Sprintf("%s has %q (line %d), which cannot hold while consumers at several sites share its messages", f.subject, key, d.line),
				"remove that key, or shovel the queue to the one site that consumes it")
			return
		}
	}
}

// refuseStream reports a rule that would take messages out of a stream at any of the sites.
func (r *reader) refuseStream(v tomlfile.Value, queue resource, sites siteSet, role string) {
	for _, d := range r.queues.byName[queue] {
		if d.options.Stream && d.at.Overlaps(sites) {
			v.Report(fmt.Sprintf("%s is a stream (line %d), which keeps its messages and so cannot %s", queue, d.line, role),
				"federate or shovel the exchange that feeds it")
			return
		}
	}
}

// StreamChanges names the sites where replacing one topology with another makes a queue a stream, or no longer one.
// A queue that was not declared counts as no stream, since a client may have made it.
func StreamChanges(before, after *Topology) []string {
	changed := after.sites.NewSet()
	for _, d := range after.queues.list {
		for site := range d.at.All() {
			there, existed := before.sites.Index(after.sites.Name(site))
			if !existed {
				continue
			}
			if earlier := before.declarationAt(d.resource, there); d.options.Stream != (earlier != nil && earlier.options.Stream) {
				changed.Add(site)
			}
		}
	}
	return after.sites.Names(changed)
}
