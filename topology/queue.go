package topology

import (
	"fmt"
	"math"
	"time"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Queue is a durable queue. A zero limit means none.
type Queue struct {
	Vhost, Name         string
	TTL                 time.Duration
	MaxLength, MaxBytes int64
	Overflow            Overflow // Reject or DropOldest; it means nothing for a stream
	DeadLetter          string   // an exchange in the same vhost
	DeadLetterKey       string   // "": a dead letter keeps its routing key
	DeadLetterDefault   bool     // dead letters go through the default exchange, to the queue DeadLetterKey
	DeadLetterRejected  bool     // what Reject refuses is dead-lettered too

	Stream bool          // it keeps what has been read, up to MaxAge and MaxBytes
	MaxAge time.Duration // streams only

	MaxPriority   int
	DeliveryLimit int    // redeliveries allowed
	SingleActive  bool   // one consumer at a time gets everything
	Dispatch      string // "round-robin", "random" or "first-come"; "" is unset
	GroupBy       string // messages with one value of this header stay with one consumer
	Dedupe        bool   // it drops a resent message, known by its message id
	Durability    string // "sync", "relaxed" or "transient"; "" is unset
}

const (
	streamType       = "stream"
	rejectDeadLetter = "reject-dead-letter"
)

// classicKeys are the options that a stream does not take.
var classicKeys = []string{
	"ttl", "max_length", "overflow", "dead_letter", "dead_letter_key",
	"max_priority", "delivery_limit", "single_active_consumer", "dispatch", "group_by",
}

func (r *reader) readQueue(entry tomlfile.Value) *declaration {
	entry.Table(append([]string{"name", "at", "bind", "vhost", "type", "max_age", "max_bytes", "dedupe", "durability"}, classicKeys...)...)
	d := r.declare(entry, true)
	d.options = Queue{Vhost: d.vhost, Name: d.name, Overflow: Reject}
	q := &d.options
	q.MaxBytes = positive(entry.Get("max_bytes"), tomlfile.Value.Size)
	q.Dedupe, _ = entry.Get("dedupe").Bool()
	q.Durability, _ = entry.Get("durability").Choice("sync", "relaxed", "transient")
	if kind, _ := entry.Get("type").Choice("classic", streamType); kind == streamType {
		q.Stream, q.MaxAge = true, readWhole(entry, "max_age", time.Second, "seconds")
		refuse(entry, "does not apply to a stream", `remove it; a stream is limited by "max_age" and "max_bytes"`, classicKeys...)
		return d
	}
	refuse(entry, "applies only to a stream", `use "ttl", or add type = "stream"`, "max_age")
	readLimits(entry, q)
	readDispatch(entry, q)
	r.readDeadLetter(entry, d)
	return d
}

// readWhole reads a duration that clients can give only in whole units.
func readWhole(entry tomlfile.Value, key string, unit time.Duration, units string) time.Duration {
	span := positive(entry.Get(key), tomlfile.Value.Duration)
	if span%unit != 0 {
		entry.Get(key).Report(fmt.Sprintf("%q is counted in whole %s", key, units), "round it")
	}
	return span
}

func readLimits(entry tomlfile.Value, q *Queue) {
	q.TTL = readWhole(entry, "ttl", time.Millisecond, "milliseconds")
	q.MaxLength, _ = entry.Get("max_length").Int(1, math.MaxInt64)
	deliveries, _ := entry.Get("delivery_limit").Int(1, math.MaxInt32)
	q.DeliveryLimit = int(deliveries)
	switch overflow, _ := entry.Get("overflow").Choice(Reject.String(), DropOldest.String(), rejectDeadLetter); overflow {
	case DropOldest.String():
		q.Overflow = DropOldest
	case rejectDeadLetter:
		q.DeadLetterRejected = true
	}
	if !entry.Get("max_length").Exists() && !entry.Get("max_bytes").Exists() {
		refuse(entry, "has no effect on a queue without a limit", `add "max_length" or "max_bytes"`, "overflow")
	}
}

func readDispatch(entry tomlfile.Value, q *Queue) {
	priority, _ := entry.Get("max_priority").Int(1, math.MaxUint8)
	q.MaxPriority = int(priority)
	q.Dispatch, _ = entry.Get("dispatch").Choice("round-robin", "random", "first-come")
	q.GroupBy = readName(entry.Get("group_by"))
	if q.SingleActive, _ = entry.Get("single_active_consumer").Bool(); q.SingleActive {
		refuse(entry, "has no effect with a single active consumer", `remove it, or "single_active_consumer"`, "dispatch", "group_by")
	}
}

func (r *reader) readDeadLetter(entry tomlfile.Value, d *declaration) {
	q := &d.options
	exchange, key := entry.Get("dead_letter"), entry.Get("dead_letter_key")
	if q.DeadLetterDefault = exchange.Raw() == ""; !q.DeadLetterDefault {
		q.DeadLetter = readName(exchange)
		r.requirePresence(exchange, resource{vhost: d.vhost, name: q.DeadLetter}, d.at)
	}
	q.DeadLetterKey, _ = r.readKey(key)
	switch {
	case !exchange.Exists():
		refuse(entry, "has no effect without a dead-letter exchange", `add "dead_letter"`, "dead_letter_key")
		if q.DeadLetterRejected {
			refuse(entry, `cannot be "`+rejectDeadLetter+`" without a dead-letter exchange`, `add "dead_letter", or use "reject"`, "overflow")
		}
	case q.DeadLetterDefault && (!key.Exists() || key.Raw() == ""):
		exchange.Report(`"dead_letter" is the default exchange, which routes by a queue's name`, `name that queue in "dead_letter_key"`)
	case key.Raw() == "":
		key.Report(`"dead_letter_key" is empty`, "give a key, or remove it so that each message keeps its own")
	}
}

// refuseStream reports a rule that would take messages out of a stream at any of the sites.
func (r *reader) refuseStream(v tomlfile.Value, queue resource, sites siteSet, role string) {
	for _, d := range r.queues.byName[queue] {
		if d.options.Stream && d.at.overlaps(sites) {
			v.Report(fmt.Sprintf("%s is a stream (line %d), which keeps its messages and so cannot %s", queue, d.line, role),
				"federate or shovel the exchange that feeds it")
			return
		}
	}
}
