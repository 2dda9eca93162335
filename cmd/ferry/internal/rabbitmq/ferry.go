package rabbitmq

// ferryOptions translates the arguments that only Ferry has, which its own export may hold.
func (t *translation) ferryOptions() {
	if dedupe, _ := asFlag(t.unused.take("x-dedupe")); dedupe {
		t.set("dedupe", "true")
		t.implied["x-dedupe"] = "true"
	}
	if t.kind != queueKind {
		return
	}
	for _, option := range [][2]string{{"x-dispatch", "dispatch"}, {"x-group-by", "group_by"}, {"x-durability", "durability"}} {
		if value := t.unused.take(option[0]); value != nil {
			t.set(option[1], quote(asText(value)))
			t.implied[option[0]] = asText(value)
		}
	}
	if t.flavour == quorum || t.flavour == stream || t.unused["x-delivery-limit"] == nil {
		return
	}
	t.deliveryLimit() // which RabbitMQ allows only on a quorum queue
}
