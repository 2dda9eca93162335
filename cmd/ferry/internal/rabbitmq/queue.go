package rabbitmq

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
)

// defaultDeliveryLimit is that of quorum queues since RabbitMQ 4.0.
const defaultDeliveryLimit = 20

var (
	maxAge     = regexp.MustCompile(`^(\d{1,9})([YMDhms])$`)
	ageSeconds = map[string]int64{"Y": 365 * 86400, "M": 30 * 86400, "D": 86400, "h": 3600, "m": 60, "s": 1}

	overflows = map[string]string{"": "drop-oldest", "drop-head": "drop-oldest", "reject-publish": "reject", "reject-publish-dlx": "reject-dead-letter"}
)

func (t *translation) queueOptions() {
	if t.flavour == stream {
		t.streamOptions()
		return
	}
	if t.flavour == quorum {
		t.notes.add(t.site, t.String(), "A quorum queue becomes an ordinary one, synced to disk but not replicated")
		t.deliveryLimit()
	}
	if t.policy["expires"] != nil {
		t.note("expires", "Left out, as what the topology declares is permanent")
	}
	if ttl, ok := t.limit("message-ttl"); ok {
		t.set("ttl", duration(ttl))
	}
	length, limited := t.limit("max-length")
	if limited {
		t.set("max_length", strconv.FormatInt(length, 10))
	}
	limited = t.maxBytes() || limited
	t.overflow(limited, t.deadLetter())
	if priority, ok := t.limit("max-priority"); ok {
		t.set("max_priority", strconv.FormatInt(priority, 10))
	}
	if value := t.unused.take("x-single-active-consumer"); value != nil {
		if single, ok := asFlag(value); !ok {
			t.note("x-single-active-consumer", unreadable)
		} else if single {
			t.set("single_active_consumer", "true")
		}
	}
}

func (t *translation) streamOptions() {
	t.lines = append(t.lines, setting("type", quote(stream)))
	if age := t.option("max-age"); age != nil {
		if parts := maxAge.FindStringSubmatch(asText(age)); parts == nil {
			t.note("max-age", unreadable)
		} else if count, _ := strconv.ParseInt(parts[1], 10, 64); count > math.MaxInt64/1000/ageSeconds[parts[2]] {
			t.note("max-age", unreadable)
		} else {
			t.set("max_age", duration(count*ageSeconds[parts[2]]*1000))
		}
	}
	t.maxBytes()
}

// option returns the value that holds in RabbitMQ, and marks its argument as translated.
func (t *translation) option(key string) any {
	value := t.effective(key)
	if argument := t.unused.take("x-" + key); argument != nil && asText(argument) != asText(value) {
		t.note("x-"+key, "A policy overrides this argument, and the entry has the policy's value; Ferry refuses a client that declares the queue with the other")
	}
	return value
}

func (t *translation) limit(key string) (int64, bool) {
	value := t.option(key)
	limit, ok := asInteger(value)
	switch {
	case value == nil, ok && limit < 0 && key == "delivery-limit":
	case !ok || limit < 0:
		t.note(key, unreadable)
	case limit == 0:
		t.note(key, "Left out, as the topology takes no limit of zero")
	}
	return limit, ok && limit > 0
}

func (t *translation) maxBytes() bool {
	limit, ok := t.limit("max-length-bytes")
	if ok {
		t.set("max_bytes", size(limit))
	}
	return ok
}

func (t *translation) deliveryLimit() {
	if t.effective("delivery-limit") == nil && t.site.majorVersion() >= 4 {
		t.lines = append(t.lines, line{text: fmt.Sprint("delivery_limit = ", defaultDeliveryLimit), remark: "RabbitMQ 4's default for a quorum queue"})
	} else if limit, ok := t.limit("delivery-limit"); ok {
		t.set("delivery_limit", strconv.FormatInt(limit, 10))
	}
}

// deadLetter reports whether the entry has a dead-letter exchange.
func (t *translation) deadLetter() bool {
	const exchangeKey, routingKey = "dead-letter-exchange", "dead-letter-routing-key"
	exchange, key := t.option(exchangeKey), t.option(routingKey)
	switch _, isText := exchange.(string); {
	case exchange == nil:
		if key != nil {
			t.note(routingKey, noEffect)
		}
		return false
	case !isText:
		t.note(exchangeKey, unreadable)
		return false
	case exchange == "" && asText(key) == "":
		t.note(exchangeKey, "Left out, as the topology dead-letters through the default exchange only to a named queue")
		return false
	case holdsSiteMark(asText(key)):
		t.note(exchangeKey, siteMarkReason)
		return false
	case exchange != "" && !t.reaches(exchangeKey, asText(exchange)):
		return false
	}
	t.set("dead_letter", quote(asText(exchange)))
	if key != nil {
		t.set("dead_letter_key", quote(asText(key)))
	}
	return true
}

// overflow is always spelled out, because the two brokers' defaults differ.
func (t *translation) overflow(limited, deadLetters bool) {
	given := t.option("overflow")
	mode := overflows[asText(given)]
	switch {
	case !limited:
		if given != nil {
			t.note("overflow", noEffect)
		}
		return
	case mode == "":
		t.note("overflow", unreadable)
		mode = overflows[""]
	case mode == overflows["reject-publish-dlx"] && t.flavour == quorum:
		t.note("overflow", noEffect)
		mode = overflows[""]
	case mode == overflows["reject-publish-dlx"] && !deadLetters:
		mode = overflows["reject-publish"]
	}
	t.set("overflow", quote(mode))
}
