package rabbitmq

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// defaultDeliveryLimit is that of quorum queues since RabbitMQ 4.0.
const defaultDeliveryLimit = 20

// RabbitMQ's overflow rules.
const (
	dropHead         = "drop-head"
	reject           = "reject-publish"
	rejectDeadLetter = "reject-publish-dlx"
)

var (
	maxAge     = regexp.MustCompile(`^(\d{1,9})([YMDhms])$`)
	ageSeconds = map[string]int64{"Y": 365 * 86400, "M": 30 * 86400, "D": 86400, "h": 3600, "m": 60, "s": 1}

	overflows = map[string]string{dropHead: "drop-oldest", reject: "reject", rejectDeadLetter: "reject-dead-letter"}
)

func (t *translation) queueOptions() {
	if timeout, ok := t.limit("consumer-timeout"); ok && timeout > 0 {
		t.set("consumer_timeout", duration(timeout))
	}
	if t.flavour == stream {
		t.streamOptions()
		return
	}
	if t.flavour == quorum {
		t.lines = append(t.lines, setting("type", quote(quorum)))
		t.notes.add(t.site, t.String(), "A quorum queue is replicated only if its site has replicas, and has no priorities")
		t.deliveryLimit()
	}
	t.lifetime()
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
			t.implied["x-single-active-consumer"] = "true"
		}
	}
}

func (t *translation) lifetime() {
	if t.temporary() {
		t.notes.add(t.site, t.String(), "Declared although it is temporary, as it is federated; it now exists from each start, so remove it if its client will not return")
	}
	if t.autoDelete {
		t.set("auto_delete", "true")
	}
	if t.transient && t.arguments["x-durability"] == nil {
		t.set("durability", `"transient"`)
		t.implied["x-durability"] = "transient"
	}
	if unused, ok := t.limit("expires"); ok {
		t.set("expires", duration(unused))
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
			seconds := count * ageSeconds[parts[2]]
			t.set("max_age", duration(seconds*1000))
			t.implied["x-max-age"] = strings.Trim(inUnits(seconds, unit{"D", 86400}, unit{"h", 3600}, unit{"m", 60}, unit{"s", 1}), `"`)
		}
	}
	t.maxBytes()
}

// option returns the value that holds in RabbitMQ, and marks its argument as translated.
func (t *translation) option(key string) any {
	t.unused.take("x-" + key)
	return t.effective(key)
}

func (t *translation) limit(key string) (int64, bool) {
	value := t.option(key)
	limit, ok := asInteger(value)
	switch {
	case value == nil, ok && limit < 0 && key == "delivery-limit", ok && limit == 0 && key == "max-priority":
		return 0, false
	case !ok || limit < 0:
		t.note(key, unreadable)
		return 0, false
	}
	t.implied["x-"+key] = strconv.FormatInt(limit, 10)
	return limit, true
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
		t.implied["x-delivery-limit"] = strconv.Itoa(defaultDeliveryLimit)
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
		return false
	case !isText:
		t.note(exchangeKey, unreadable)
		return false
	case holdsSiteMark(asText(key)):
		t.note(exchangeKey, siteMarkReason)
		return false
	case exchange != "" && !t.reaches(exchangeKey, asText(exchange)):
		return false
	}
	t.set("dead_letter", quote(asText(exchange)))
	t.implied["x-"+exchangeKey] = asText(exchange)
	if key != nil {
		t.set("dead_letter_key", quote(asText(key)))
		t.implied["x-"+routingKey] = asText(key)
	}
	return true
}

// overflow is always written, because the two brokers' defaults differ.
func (t *translation) overflow(limited, deadLetters bool) {
	mode := asText(t.option("overflow"))
	switch {
	case !limited:
		return
	case mode == "", mode == rejectDeadLetter && t.flavour == quorum && !t.site.isFerry: // RabbitMQ's quorum queues lack that rule
		mode = dropHead
	case overflows[mode] == "":
		t.note("overflow", unreadable)
		mode = dropHead
	case mode == rejectDeadLetter && !deadLetters:
		mode = reject
	}
	t.set("overflow", quote(overflows[mode]))
	t.implied["x-overflow"] = mode
}
