package check

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

var qAtB = oracle.Place{Site: "b", Vhost: "/", Name: "q"}

// consumed adds a session of a slow consumer of q at b, in minutes.
func (r *run) consumed(from, to time.Duration) {
	span := journal.Span{Site: "b", From: from * time.Minute, To: to * time.Minute}
	r.Sessions = append(r.Sessions, journal.Session{Span: span, Queue: qAtB, Connection: len(r.Sessions) + 1})
}

func (r *run) crash(site string, at time.Duration) {
	r.Crashes = append(r.Crashes, journal.Span{Site: site, From: at, To: at + time.Second})
}

// change gives one message a publish of its own.
func (r *run) change(id int, edit func(*oracle.Publish)) {
	publish := *r.Messages[id].Publish
	edit(&publish)
	r.Messages[id].Publish = &publish
}

func TestEachQueueOptionExcusesOnlyWhatItAllows(t *testing.T) {
	const outside = "[[shovel]]\nfrom = { site = \"a\", queue = \"out\" }\nto = { site = \"b\", uri = \"amqp://rabbit.example\", queue = \"far\" }"
	urgent := func(r *run, id int) { r.change(id, func(p *oracle.Publish) { p.Priority = 2 }) }
	delay := func(r *run, by time.Duration) {
		r.change(0, func(p *oracle.Publish) { p.Fields = map[string]any{"x-ferry-delay": by.Milliseconds()} })
	}
	readOut := func(r *run, ids ...int) {
		for _, id := range ids {
			r.arrive(id).Readout = true
		}
	}
	local := func(r *run) {
		for id := range r.Messages {
			r.change(id, func(p *oracle.Publish) { p.Site = "b" })
		}
	}
	outward := func(r *run, ids ...int) {
		r.sendToShovel()
		for _, id := range ids {
			r.arrive(id).Place = oracle.Place{Site: "rabbit.example:5672", Vhost: "/", Name: "far"}
		}
	}
	consumers := func(r *run, connections ...int) {
		for id, connection := range connections {
			a := r.arrive(id)
			a.Connection, a.Consumer, a.Prompt = connection, connection, true
		}
	}
	for _, test := range []struct {
		name, queue, rule string
		history           func(*run)
		want              string
	}{
		{"overtaken by priority", "max_priority = 3", "", func(r *run) { urgent(r, 2); readOut(r, 2, 0, 1) }, ""},
		{"priority ignored", "max_priority = 3", "", func(r *run) { urgent(r, 2); readOut(r, 0, 1, 2) }, "priority"},
		{"equal priorities reordered", "max_priority = 3", "", func(r *run) { urgent(r, 2); r.arrive(2, 1, 0) }, "reordered"},
		{"priority on a plain queue", "", "", func(r *run) { urgent(r, 2); r.arrive(2, 0, 1) }, "reordered"},

		{"delayed", "", "", func(r *run) { delay(r, 12*time.Minute); r.arrive(1, 2, 0) }, ""},
		{"too early", "", "", func(r *run) { delay(r, 12*time.Minute); r.arrive(0, 1, 2) }, "delay"},
		{"not due yet", "", "", func(r *run) {
			delay(r, 2*time.Hour)
			r.arrive(1, 2)
			r.Claims.Delayed = map[oracle.Place]int64{qAtB: 1}
		}, ""},
		{"overdue", "", "", func(r *run) {
			delay(r, time.Minute)
			r.arrive(1, 2)
			r.Claims.Delayed = map[oracle.Place]int64{qAtB: 1}
		}, "lost"},

		{"past its delivery limit", "delivery_limit = 1", "", func(r *run) { r.consumed(0, 3); r.consumed(3, 4); r.arrive(1, 2) }, ""},
		{"within its delivery limit", "delivery_limit = 1", "", func(r *run) { r.consumed(0, 3); r.arrive(1, 2) }, "lost"},
		{"delivered too often", "delivery_limit = 0", "", func(r *run) {
			r.arrive(0)
			again := r.arrive(0)
			again.Connection, again.Redelivered, r.Broken[1] = 2, true, 10*time.Minute
			r.arrive(1, 2)
		}, "delivery-limit"},

		{"transient in a crash", `durability = "transient"`, "", func(r *run) { r.crash("b", 5*time.Minute) }, ""},
		{"transient, and a crash elsewhere", `durability = "transient"`, "", func(r *run) { r.crash("a", 5*time.Minute) }, "lost"},
		{"relaxed, just before a crash", `durability = "relaxed"`, "", func(r *run) { local(r); r.crash("b", 2*time.Minute); r.arrive(0, 1) }, ""},
		{"relaxed, long before a crash", `durability = "relaxed"`, "", func(r *run) { local(r); r.crash("b", 3*time.Minute); r.arrive(0, 1) }, "lost"},
		{"relaxed, from another site", `durability = "relaxed"`, "", func(r *run) { r.crash("b", 2*time.Minute); r.arrive(0, 1) }, "lost"},

		{"expired unused", `expires = "5m"`, "", func(*run) {}, ""},
		{"expired while in use", `expires = "5m"`, "", func(r *run) { r.consumed(1, 58) }, "lost"},
		{"deleted with its last consumer", "auto_delete = true", "", func(r *run) { r.consumed(0, 1) }, ""},
		{"deleted without ever having one", "auto_delete = true", "", func(*run) {}, "lost"},

		{"retention of a stream", "type = \"stream\"\nmax_age = \"5m\"", "", func(r *run) { r.arrive(2) }, ""},
		{"a gap in a stream", "type = \"stream\"\nmax_age = \"1d\"", "", func(r *run) { r.arrive(0, 2) }, "lost"},

		{"the next consumer takes over", "single_active_consumer = true", "", func(r *run) { consumers(r, 1, 2, 2) }, ""},
		{"two active consumers", "single_active_consumer = true", "", func(r *run) { consumers(r, 1, 2, 1) }, "single-active"},

		{"repeated after an outside broker failed", "", outside, func(r *run) { outward(r, 0, 1, 1, 2); r.crash("rabbit.example:5672", 5*time.Minute) }, ""},
		{"repeated to a healthy outside broker", "", outside, func(r *run) { outward(r, 0, 1, 1, 2); r.crash("a", 5*time.Minute) }, "duplicated"},
		{"lost as an outside broker failed", "", outside, func(r *run) { outward(r, 0, 2); r.crash("rabbit.example:5672", 5*time.Minute) }, "lost"},
	} {
		r := newRun(judge(t, test.queue, test.rule))
		test.history(r)
		verdict, err := Messages(r.Journal, r.Ending)
		if got := checksOf(verdict.Failures); err != nil || got != test.want {
			t.Errorf("%s: got %q, want %q: %v %v", test.name, got, test.want, verdict.Failures, err)
		}
	}
}
