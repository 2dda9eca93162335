package oracle

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

type exchangeOptions struct {
	alternate, hashed         string
	delayed, dedupe, internal bool
}

// QueueOptions are the settings of a queue that its clients and the checkers must heed.
type QueueOptions struct {
	Stream, AutoDelete, SingleActive bool
	Expires                          time.Duration
	MaxPriority                      int64

	dedupe     bool
	durability string // empty if every confirmed message is on disk
}

func isSet(entry tomlfile.Value, key string) bool { return entry.Get(key).Raw() == true }

func readExchangeOptions(entry tomlfile.Value) exchangeOptions {
	hashed := text(entry.Get("hash_header"), text(entry.Get("hash_property"), ""))
	return exchangeOptions{text(entry.Get("alternate"), ""), hashed, isSet(entry, "delayed"), isSet(entry, "dedupe"), isSet(entry, "internal")}
}

func readQueue(entry tomlfile.Value) queue {
	given := func(key string) *string {
		if value, ok := entry.Get(key).Raw().(string); ok {
			return &value
		}
		return nil
	}
	q := queue{limits: readLimits(entry, "ttl"), deadLetter: given("dead_letter"), deadLetterKey: given("dead_letter_key")}
	q.AutoDelete, q.SingleActive, q.dedupe = isSet(entry, "auto_delete"), isSet(entry, "single_active_consumer"), isSet(entry, "dedupe")
	q.Expires, _ = entry.Get("expires").Duration()
	q.MaxPriority, _ = entry.Get("max_priority").Int(1, math.MaxUint8)
	if q.durability = text(entry.Get("durability"), ""); q.durability == "sync" {
		q.durability = ""
	}
	if q.Stream = text(entry.Get("type"), "") == "stream"; q.Stream {
		q.limits = readLimits(entry, "max_age")
		q.limits.DropOldest = true
		if q.durability != "" {
			q.durability = "relaxed"
		}
	}
	if again, ok := entry.Get("delivery_limit").Int(0, math.MaxInt64); ok {
		q.limits.Deliveries = min(again, math.MaxInt32) + 1
	}
	// A full queue of this kind cannot refuse what another site has confirmed, so it dead-letters that at once.
	if text(entry.Get("overflow"), "") == "reject-dead-letter" {
		q.limits.DropOldest, q.limits.AnyOrder = true, true
	}
	q.limits.AnyOrder = q.limits.AnyOrder || q.MaxPriority > 0
	return q
}

// Options returns those of a declared queue.
func (o *Oracle) Options(queue Place) QueueOptions { return o.queues[queue].QueueOptions }

// IsInternal reports whether clients may not publish to the exchange.
func (o *Oracle) IsInternal(exchange Place) bool { return o.options[exchange].internal }

// IsFederated reports whether the queue is part of a shared queue.
func (o *Oracle) IsFederated(queue Place) bool {
	return len((&walk{Oracle: o}).sharing(queue, siteSet{queue.Site: true}, true)) > 1
}

// DropsResend reports whether a second publish with the same message id must have no effect at all.
func (o *Oracle) DropsResend(p Publish) bool {
	expectation, err := o.Expect(p)
	if err != nil || len(expectation.Outcomes) == 0 || len(expectation.Outcomes[0]) == 0 {
		return false // an unrouted message leaves no mark
	}
	if o.options[Place{p.Site, p.Vhost, p.Exchange}].dedupe {
		return true
	}
	unguarded := func(end End) bool { return end.Shared || !o.queues[end.Stops[0].Queue].dedupe }
	return len(expectation.Crossings) == 0 && !slices.ContainsFunc(expectation.ends(), unguarded)
}

// ends returns every end of every outcome.
func (e *Expectation) ends() (ends []End) {
	for _, outcome := range e.Outcomes {
		ends = append(ends, slices.Concat(outcome...)...)
	}
	return ends
}

// delay is what the message's headers ask of a queue that it enters by the given way.
func (w *walk) delay(came way) time.Duration {
	milliseconds, _ := w.fields["x-ferry-delay"].(int64)
	if asked, _ := w.fields["x-delay"].(int64); came.delaying {
		milliseconds = max(milliseconds, asked)
	}
	return time.Duration(max(milliseconds, 0)) * time.Millisecond
}

// deaths returns the reasons for which a queue may give a message up, as the x-death header spells them.
func (l Limits) deaths() (reasons []string) {
	if l.MaxAge > 0 {
		reasons = append(reasons, "expired")
	}
	if l.Deliveries > 0 {
		reasons = append(reasons, "delivery_limit")
	}
	if l.Rejects {
		reasons = append(reasons, "rejected")
	}
	if l.MaxAge, l.Deliveries, l.Rejects = 0, 0, false; l.Drops() {
		reasons = append(reasons, "maxlen")
	}
	return reasons
}

// withDeath returns the fields of a dead letter.
func withDeath(alive map[string]any, queue, reason string) map[string]any {
	fields := maps.Clone(alive)
	delete(fields, "x-delay")
	delete(fields, "x-ferry-delay")
	if fields["x-first-death-queue"] == nil {
		fields["x-first-death-queue"], fields["x-first-death-reason"] = queue, reason
	}
	fields["x-last-death-queue"], fields["x-last-death-reason"] = queue, reason
	return fields
}
