package metrics

import "github.com/ferrymq/ferry/federation"

func writeDepth(messages family, depth federation.Depth, labels ...string) {
	for state, count := range map[string]int{"ready": depth.Ready, "unacked": depth.Unacked, "waiting": depth.Waiting, "delayed": depth.Delayed} {
		messages(float64(count), append([]string{state}, labels...)...)
	}
}

func writeQueueTotals(out writer, t *federation.Totals) {
	out.gauge("queues", "Queues of every kind.")(float64(t.Queues))
	out.gauge("deepest_queue_messages", "Ready messages in the queue that has most.")(float64(t.Deepest))
	out.gauge("consumers", "Consumers of all queues.")(float64(t.Consumers))
	writeDepth(out.gauge("messages", "Messages in all queues.", "state"), t.Depth)
	out.counter("published", "Messages taken from clients.")(float64(t.Published))
	out.counter("unrouted", "Messages from clients that had nowhere to go.")(float64(t.Unrouted))
	out.counter("delivered", "Deliveries to consumers.")(float64(t.Delivered))
	out.counter("acked", "Deliveries that a consumer acknowledged.")(float64(t.Acked))
	out.counter("refused", "Messages that a full queue refused to their publishers.")(float64(t.Refused))
	removed := out.counter("removed", "Messages that left a queue unacknowledged: dropped, dead-lettered or lost to the disk.", "reason")
	for _, reason := range []string{"expired", "overflowed", "discarded", "damaged"} {
		removed(float64(t.Removed[reason]), reason)
	}
}

func writeQueues(out writer, queues []federation.QueueReport) {
	messages := out.gauge("queue_messages", "Messages in a queue.", "state", "vhost", "queue")
	bytes := out.gauge("queue_bytes", "Their stored size.", "vhost", "queue")
	consumers := out.gauge("queue_consumers", "Consumers of a queue.", "vhost", "queue")
	stream := out.gauge("queue_stream", "1 for a stream, which keeps its messages with or without readers, and otherwise absent.", "vhost", "queue")
	for _, q := range queues {
		writeDepth(messages, q.Depth, q.Vhost, q.Name)
		bytes(float64(q.Bytes), q.Vhost, q.Name)
		if consumers(float64(q.Consumers), q.Vhost, q.Name); q.Stream {
			stream(1, q.Vhost, q.Name)
		}
	}
}

// writeTraffic writes the counts that reports leave out.
func (s snapshot) writeTraffic(out writer) {
	out.counter("redelivered", "Deliveries that were flagged as redelivered.")(float64(s.Totals.Redelivered))
	entered := out.counter("queue_entered", "Messages put in a queue.", "vhost", "queue")
	delivered := out.counter("queue_delivered", "Deliveries from a queue.", "vhost", "queue")
	for _, q := range s.Listed {
		entered(float64(q.Traffic.Entered), q.Vhost, q.Spec.Name)
		delivered(float64(q.Traffic.Delivered), q.Vhost, q.Spec.Name)
	}
}
