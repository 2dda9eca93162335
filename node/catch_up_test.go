package node_test

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
)

func TestARestoredSiteDoesNotRepeatWhatItsOlderTopologySent(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("edge", "hub")+strings.Replace(sharedState, ", demand = true", "", 1))
	edge, hub := s[0], s[1]
	edge.hears(hub)
	putBack := edge.copyData()
	hub.apply(sites("edge", "hub")+sharedState, false)
	hub.connect().bindNew("orders", "order.#")
	edge.hears(hub)
	hub.hears(edge)

	hub.stop()
	putBack()
	edge.start()
	edge.connect().publish("amq.topic", "order.1", "1")
	hub.start()
	edge.hears(hub)
	edge.hears(hub)
	edge.connect().publish("amq.topic", "order.1", "2")
	hub.connect().expect("orders", "1", "2")
}

// restoreApart leaves an edge running from a copy that was made before the hub acted, and the hub stopped.
func restoreApart(edge, hub *site, act func(*client)) {
	edge.hears(hub)
	putBack := edge.copyData()
	act(hub.connect())
	edge.hears(hub)
	hub.hears(edge)
	hub.stop()
	putBack()
	edge.start()
}

func TestAForgottenSubscriptionGetsWhatCameBeforeAMemberMadeItAnew(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+sharedState)
	edge, hub := s[0], s[1]
	restoreApart(edge, hub, func(h *client) { check(t, h.trySubscribe("bill.#", true)) })
	e := edge.connect()
	e.publish("amq.topic", "bill.1", "before")
	check(t, e.trySubscribe("bill.#", true))
	e.publish("amq.topic", "bill.1", "after")
	hub.start()
	n.lists("bill.# 0/2", s...)
	e.expectSet(audit, "before", "after")
}

func TestASubscriptionMadeAgainSinceTheCopyDoublesAndLosesNothing(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+sharedState)
	edge, hub := s[0], s[1]
	check(t, hub.connect().trySubscribe("bill.#", true))
	n.lists("bill.# 0/0", s...)
	restoreApart(edge, hub, func(h *client) {
		h.delete(audit)
		check(t, h.trySubscribe("bill.#", true))
	})
	e := edge.connect()
	e.publish("amq.topic", "bill.1", "taken")
	e.expect(audit, "taken")
	e.publish("amq.topic", "bill.1", "waiting")
	hub.start()
	edge.awaitParked(1)
	n.lists("bill.# 0/0", s...)
	edge.replayAll(1)
	edge.connect().expect(audit, "waiting")
}

func TestWhatTheJournalCouldNotKeepIsReported(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+sharedState)
	edge, hub := s[0], s[1]
	restoreApart(edge, hub, func(h *client) { h.bindNew("orders", "order.#") })
	large := strings.Repeat("x", 12<<20)
	edge.connect().publish("amq.topic", "other", large, large, large)
	edge.restart()
	equal(t, "reported before anything was found to be forgotten", edge.hasProblem("catch-up-incomplete"), false)
	hub.start()
	n.until("it is reported", func() bool { return edge.hasProblem("catch-up-incomplete") })
}

func TestAMessageTooLargeForOneMemberGoesToAnotherOrIsParked(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a"))
	a, large := s[0], strings.Repeat("x", 500)
	small, _, err := a.deviceWith(&paho.Connect{ClientID: "small", CleanStart: true, Properties: &paho.ConnectProperties{MaximumPacketSize: new(uint32(200))}})
	check(t, err)
	small.listen("$share/g/t")
	a.connect().publish("amq.topic", "t", large, "fits")
	equal(t, "the small member's", string(next(t, small.inbox).Payload), "fits")
	a.awaitParked(1)

	other := a.device("other").listen("$share/g/t")
	a.replayAll(1)
	a.connect().publish("amq.topic", "t", large, large)
	for range 3 {
		equal(t, "the other member's", string(next(t, other.inbox).Payload), large)
	}
}
