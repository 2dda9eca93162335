package main

import "testing"

func TestSubscriptionsAreListedAndRemoved(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml").site("edge").start()
	site.ferry("subscriptions", "--json").exits(0).prints(`"subscriptions": []`)
	const name = "till/../50% ?#"
	channel := site.connect().Channel
	if _, err := channel.QueueDeclare("$share/"+name, true, false, false, false, map[string]any{"x-subscription-topic": "orders.#"}); err != nil {
		t.Fatal(err)
	}
	site.ferry("pub", "--exchange", "amq.topic", "--key", "orders.new", "one", "two").exits(0)
	if _, err := channel.Consume("$share/"+name, "member", false, false, false, false, nil); err != nil {
		t.Fatal(err)
	}
	site.ferry("subscriptions").exits(0).prints("1 subscription.", name, "orders.#", "edge 1/2")
	site.ferry("subscriptions", "remove", name).exits(1).logs("another member is active at edge")
	if err := channel.Cancel("member", false); err != nil {
		t.Fatal(err)
	}
	site.ferry("subscriptions", "remove", name).exits(0).prints("Removed " + name)
	site.ferry("subscriptions", "remove", name).exits(1).logs("no subscription")
}
