package node_test

import (
	"slices"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

const smallBacklog = "backlog = { max_bytes = '2kB' }\n"

// dropsWhatComesBack makes the source lose any message that the shovel takes and does not keep.
var dropsWhatComesBack = rabbit.Table{"x-queue-type": "quorum", "x-delivery-limit": 0}

// startWithSource is startWithOutside for a source queue with arguments, which holds some messages already.
func startWithSource(t *testing.T, rules string, arguments rabbit.Table, bodies ...string) (far *gateway, a, b *site) {
	far, a, b = startWithOutside(t, "")
	far.connect().delete("source")
	far.connect().declare("source", arguments)
	far.connect().publish("", "source", bodies...)
	a.apply(far.topology(rules), false)
	a.awaitOutside()
	return far, a, b
}

func (g *gateway) awaitLetGo(queue string) {
	g.t.Helper()
	g.network.until("the shovel holds nothing of "+queue, func() bool { q := g.queue(queue); return q.Consumers == 0 && q.Unacked == 0 })
}

func TestInboundHoldsNothingWhileItsLaneIsBlocked(t *testing.T) {
	far, a, b := startWithSource(t, queueIn+smallBacklog, dropsWhatComesBack)
	a.network.cut(a, b)
	bodies := numbered(700)
	far.connect().publish("", "source", bodies...)
	far.awaitLetGo("source")
	left := far.queue("source").Ready
	for range 2 {
		a.restart()
		a.awaitOutside()
	}
	equal(t, "left outside after restarts", far.queue("source").Ready, left)
	equal(t, "most stay outside", left > len(bodies)/2, true)
	a.network.heal(a, b)
	b.connect().expect("in", bodies...)
}

// startWithFleetingSource is for a source that goes, with its messages, as soon as nobody is subscribed to it.
func startWithFleetingSource(t *testing.T, rules string) (far *gateway, a, b *site) {
	far, a, b = startWithOutside(t, "")
	there := far.connect()
	there.delete("source")
	_, err := there.QueueDeclare("source", true, true, false, false, nil)
	check(t, err)
	a.apply(far.topology(rules), false)
	a.awaitOutside()
	return far, a, b
}

func (g *gateway) awaitAnchored(queue string) {
	g.t.Helper()
	g.network.until("the shovel holds one message of "+queue, func() bool { q := g.queue(queue); return q.Consumers == 1 && q.Unacked == 1 && q.Ready > 0 })
}

func TestAnAutoDeleteSourceOutlastsABlockedLane(t *testing.T) {
	far, a, b := startWithFleetingSource(t, queueIn+smallBacklog)
	a.network.cut(a, b)
	bodies := numbered(700)
	far.connect().publish("", "source", bodies...)
	far.awaitAnchored("source")
	a.network.heal(a, b)
	b.connect().expect("in", bodies...)
}

// fillDisk sends more than the dialling site may store, and waits until its shovel says so.
func fillDisk(far *gateway, a, b *site) (bodies []string) {
	a.network.cut(a, b)
	a.setLimit("", "disk", "1MiB")
	for _, number := range numbered(60) {
		bodies = append(bodies, number+strings.Repeat(".", 100_000))
	}
	far.connect().publish("", "source", bodies...)
	a.awaitProblem("outside-down", "bytes free on this site's disk")
	return bodies
}

func TestAnAutoDeleteSourceOutlastsAFullDisk(t *testing.T) {
	far, a, b := startWithFleetingSource(t, queueIn)
	bodies := fillDisk(far, a, b)
	far.awaitAnchored("source")
	a.setLimit("", "disk", "default")
	a.network.heal(a, b)
	equal(t, "all arrived in order", slices.Equal(b.connect().drain("in", len(bodies)), bodies), true)
}

func TestAClassicSourceIsAnchoredAfterARestartWithTheLaneBlocked(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn+smallBacklog)
	a.network.cut(a, b)
	bodies := numbered(700)
	far.connect().publish("", "source", bodies...)
	far.awaitAnchored("source")
	a.stop()
	far.awaitLetGo("source")
	a.start()
	far.awaitAnchored("source")
	a.network.heal(a, b)
	b.connect().expect("in", bodies...)
}

func TestInboundParksItsOverflowWhenTheShovelIsRemoved(t *testing.T) {
	far, a, b := startWithSource(t, queueIn+smallBacklog, dropsWhatComesBack)
	b.stop()
	bodies := numbered(200)
	far.connect().publish("", "source", bodies...)
	far.awaitLetGo("source")
	overflow := len(bodies) - int(a.sent("b").Messages) - far.queue("source").Ready
	equal(t, "some overflowed", overflow > 0, true)
	equal(t, "waiting, in the status", a.Status().OutsideWaiting, int64(overflow))
	equal(t, "waiting, in the audit", a.audit().Sites[0].OutsideWaiting, int64(overflow))
	a.apply(far.topology(""), true)
	a.network.until("the overflow is parked", func() bool { return a.Status().Parked >= int64(overflow) })
	a.apply(far.topology(queueIn), false)
	b.start()
	_, err := a.ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	b.connect().expectSet("in", bodies...)
}

func TestInboundWaitsUnsubscribedAtTheDiskLimit(t *testing.T) {
	far, a, b := startWithSource(t, queueIn, rabbit.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	bodies := fillDisk(far, a, b)
	far.awaitLetGo("source")
	a.setLimit("", "disk", "default")
	a.network.heal(a, b)
	equal(t, "all arrived in order", slices.Equal(b.connect().drain("in", len(bodies)), bodies), true)
	a.awaitOutside()
}

func TestInboundParksWhatCanNeverEnterTheLane(t *testing.T) {
	far, a, b := startWithSource(t, queueIn, dropsWhatComesBack)
	a.setLimit("", "message_size", "1kB")
	large := strings.Repeat("x", 2000)
	far.connect().publish("", "source", "before", large, "after")
	b.connect().expect("in", "before", "after")
	a.awaitParked(1)
	parked, _ := a.Parked(node.ParkedFilter{}, 1)
	equal(t, "the reason is given", strings.Contains(parked[0].Reason, "larger than max size"), true)
	far.awaitEmpty("source")
	a.setLimit("", "message_size", "default")
	_, err := a.ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	b.connect().expect("in", large)
}

func TestHeadersThatTheClientLibraryCannotReadStopNothing(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn+exchangeOut)
	long := rabbit.Table{"list": make([]any, 10_000)}
	far.connect().publishWith("", "source", long, "in")
	b.awaitReady("in", 1)
	// This one comes back, for want of a binding.
	b.connect().publishWith("amq.topic", "k", long, "out")
	a.awaitParked(1)
}

func TestInboundResumesAStream(t *testing.T) {
	stream, bodies := rabbit.Table{"x-queue-type": "stream"}, numbered(900)
	far, a, b := startWithSource(t, queueIn+smallBacklog, stream, bodies[:300]...)
	there, here := far.connect(), b.connect()
	here.expect("in", bodies[:300]...)

	far.shut()
	there.publish("", "source", bodies[300:600]...)
	far.open()
	here.expect("in", bodies[300:600]...)

	a.stop()
	there.publish("", "source", bodies[600:]...)
	a.start()
	here.expect("in", bodies[600:]...)

	a.stop()
	there.delete("source")
	there.declare("source", stream)
	there.publish("", "source", "new", "stream")
	a.start()
	here.expect("in", "new", "stream")
}

func TestAQueuedMessageWithAnOffsetIsNotTakenForAStreams(t *testing.T) {
	far, a, b := startWithOutside(t, queueIn)
	for range 2 {
		far.connect().publishWith("", "source", rabbit.Table{"x-stream-offset": int64(7)}, "same")
		b.connect().expect("in", "same")
		far.awaitEmpty("source")
		a.restart()
	}
}

func TestOutboundParksAMessageThatClosesTheChannel(t *testing.T) {
	far, a, b := startWithOutside(t, queueOut)
	far.setLimit("", "message_size", "1kB")
	far.shut()
	large := strings.Repeat("x", 2000)
	b.connect().publish("", "out", "1", "2", large, "3")
	a.awaitReady(outStandIn, 4)
	far.open()
	a.awaitParked(1)
	a.awaitEmpty(outStandIn)
	a.awaitOutside()
	// The confirms of the first two may have been lost with the channel, but only once.
	got := strings.Join(far.connect().drain("target", far.queue("target").Ready), "")
	equal(t, got+" has few repeats", slices.Contains([]string{"123", "1223", "12123"}, got), true)

	far.setLimit("", "message_size", "default")
	_, err := a.ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	far.connect().expect("target", large)
}

func TestOutboundParksWhatAnEmptyQueueRefuses(t *testing.T) {
	far, a, b := startWithOutside(t, queueOut)
	there := far.connect()
	there.delete("target")
	there.declare("target", rabbit.Table{"x-max-length-bytes": 100, "x-overflow": "reject-publish"})
	b.connect().publish("", "out", strings.Repeat("x", 200))
	a.awaitParked(1)
	b.connect().publish("", "out", "next")
	there.expect("target", "next")
}

func TestOutboundToAQueueReachesNoOtherThroughCC(t *testing.T) {
	far, _, b := startWithOutside(t, queueOut)
	b.connect().publishWith("", "out", rabbit.Table{"CC": []any{"source"}}, "once")
	equal(t, "the header", far.connect().take("target").Headers["x-ferry-cc"], "[source]")
	equal(t, "copies", far.queue("source").Ready, 0)
}

func TestARemovedShovelsOutsideQueueGoes(t *testing.T) {
	local := strings.Replace(exchangeIn, "site = 'b'", "site = 'a'", 1)
	far, a, _ := startWithOutside(t, local)
	gone := func(queue string) {
		far.network.until(queue+" is gone", func() bool { return far.queue(queue).Name == "" })
	}
	a.apply(far.topology(strings.Replace(local, "'in'", "'renamed'", 1)), false)
	gone("ferry.test.a.in")
	far.connect().publish("amq.topic", "k", "after the renaming")
	a.connect().expect("seen", "after the renaming")
	far.awaitEmpty("ferry.test.a.renamed")
	a.apply(far.topology(""), false)
	gone("ferry.test.a.renamed")
}
