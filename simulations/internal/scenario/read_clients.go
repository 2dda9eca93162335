package scenario

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	maxMessages  = 5_000_000 // each is remembered until the run has been checked
	maxSizeBytes = 64 << 20
	maxKeyBytes  = 255
)

func (r *reader) readPublisher(entry tomlfile.Value) {
	if !entry.Table("at", "outside", "priority", "vhost", "exchange", "queue", "key", "keys", "headers", "rate", "burst", "count", "size", "body", "fields", "transaction", "rollback", "start", "for") {
		return
	}
	p := Publisher{Window: r.window(entry), Vhost: vhost(entry), Headers: readHeaders(entry.Get("headers")), SizeBytes: defaultSizeBytes}
	count := func(key string) int {
		number, _ := entry.Get(key).Int(1, maxMessages)
		return int(number)
	}
	p.Keys, p.Burst, p.Count = count("keys"), cmp.Or(count("burst"), 1), count("count")
	for _, item := range entry.Get("priority").List() {
		priority, _ := item.Int(0, math.MaxUint8)
		p.Priorities = append(p.Priorities, priority)
	}
	p.Interval = interval(entry.Get("rate"))
	if !entry.Get("count").Exists() {
		entry.Require("rate", `"6/min"`)
	}
	if p.Interval.Seconds()*float64(p.Burst) > maxDuration.Seconds() {
		entry.Get("burst").Report("at this rate there is less than one burst a year", "make the bursts smaller")
	}
	p.Interval *= time.Duration(p.Burst)
	if size, ok := entry.Get("size").Size(); ok {
		if size > maxSizeBytes {
			entry.Get("size").Report("the size is above 64MiB", "make it smaller")
		}
		p.SizeBytes = int(min(size, maxSizeBytes))
	}
	body, _ := entry.Get("body").Choice("json", "random")
	if p.RandomBody, p.Fields = body == "random", readHeaders(entry.Get("fields")); p.RandomBody {
		refuse(entry, "in a random body", "fields")
	}
	p.Transaction, p.RollbackShare = readTransaction(entry)

	each := float64(p.Count)
	if p.Count == 0 && p.Interval > 0 {
		each = float64(min(p.For, r.Duration-p.Start)/p.Interval+1) * float64(p.Burst)
	}
	before := r.messages
	for _, publisher := range r.placePublisher(entry, p) {
		r.Publishers = append(r.Publishers, publisher)
		// Messages that never come to rest would keep the run from ending.
		if len(r.Oracle.Outside()) > 0 {
			sample := oracle.Publish{Site: publisher.Site, Vhost: publisher.Vhost, Exchange: publisher.Exchange, Key: publisher.Key}
			if _, err := r.Oracle.Expect(sample); err != nil {
				entry.Report("the simulator cannot follow such a message: "+err.Error(), "publish elsewhere, or change the shovels")
			}
		}
		r.messages += each
	}
	if r.messages > maxMessages && before <= maxMessages {
		entry.Report(fmt.Sprintf("this brings the run to %.0f messages, and %d is the most", r.messages, maxMessages), "lower the rate or the duration")
	}
}

// placePublisher returns a copy of the publisher for each of its sites.
func (r *reader) placePublisher(entry tomlfile.Value, p Publisher) []Publisher {
	var publishers []Publisher
	if queue := entry.Get("queue"); queue.Exists() {
		refuse(entry, "when publishing to a queue", "exchange", "key", "keys")
		for _, place := range r.queues(entry, queue) {
			p.Site, p.Vhost, p.Key = place.Site, place.Vhost, place.Name
			publishers = append(publishers, p)
		}
		return publishers
	}
	exchange := entry.Require("exchange", `"events"`)
	key, _ := entry.Get("key").Text()
	if strings.Contains(key, "{n}") != entry.Get("keys").Exists() {
		entry.Get("key").Report("keys and {n} go together", `write for example key = "price.{n}" and keys = 100`)
	}
	for _, place := range r.exchanges(entry, exchange) {
		p.Site, p.Vhost, p.Exchange, p.Key = place.Site, place.Vhost, place.Name, strings.ReplaceAll(key, "{site}", place.Site)
		if len(strings.ReplaceAll(p.Key, "{n}", fmt.Sprint(p.Keys))) > maxKeyBytes {
			entry.Get("key").Report("the key is longer than 255 bytes", "shorten it")
		}
		publishers = append(publishers, p)
	}
	return publishers
}

func readHeaders(table tomlfile.Value) []Header {
	if !table.Table(table.Keys()...) {
		return nil
	}
	var headers []Header
	for _, name := range table.Keys() {
		header := Header{Name: name}
		for _, item := range table.Get(name).List() {
			switch value := item.Raw().(type) {
			case bool, int64, float64, string:
				header.Values = append(header.Values, value)
			}
		}
		if len(name) > maxKeyBytes || header.Values == nil || len(header.Values) != len(table.Get(name).List()) {
			table.Get(name).Report("this is not a header or a field", "give a short name and a string, number or boolean, or a list of them to draw from")
		}
		headers = append(headers, header)
	}
	return headers
}

func (r *reader) readConsumer(entry tomlfile.Value) {
	if !entry.Table("at", "outside", "vhost", "queue", "rate", "reject", "requeue", "start", "for") {
		return
	}
	consumer := Consumer{Window: r.window(entry), Interval: interval(entry.Get("rate"))}
	consumer.Reject, consumer.Requeue = readHeaders(entry.Get("reject")), readHeaders(entry.Get("requeue"))
	for _, consumer.Queue = range r.queues(entry, entry.Require("queue", `"inbox"`)) {
		r.checkRequeue(entry, consumer.Queue)
		r.Consumers = append(r.Consumers, consumer)
	}
}

// refuse reports those of the keys that the entry has, because they would be ignored.
func refuse(entry tomlfile.Value, context string, keys ...string) {
	for _, key := range keys {
		if value := entry.Get(key); value.Exists() {
			value.Report(key+" has no effect "+context, "remove it")
		}
	}
}
