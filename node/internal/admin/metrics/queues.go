package metrics

import (
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// maxListedQueues have series of their own. The totals cover every queue.
const maxListedQueues = 200

// listed chooses the topology's queues, then other durable ones, each by name. Queues that come and go with their clients would leave ever more series behind.
func listed(queues []broker.QueueDetails) (chosen []broker.QueueDetails) {
	for _, declared := range []bool{true, false} {
		for _, q := range queues {
			_, shared := routing.SubscriptionOf(q.Spec.Name)
			lasting := q.Spec.Durable && !q.Spec.Exclusive && !q.Spec.AutoDelete && q.Spec.Expires == nil && (!q.Managed || shared)
			named := !strings.HasPrefix(q.Spec.Name, "amq.") && utf8.ValidString(q.Spec.Name)
			if q.Declared == declared && (declared || lasting && named) && len(chosen) < maxListedQueues {
				chosen = append(chosen, q)
			}
		}
	}
	return chosen
}

func writeDepth(messages family, q broker.QueueDetails, labels ...string) {
	for state, count := range map[string]int{"ready": q.Ready, "unacked": q.Unacked, "waiting": q.Waiting, "delayed": q.Delayed} {
		messages(float64(count), append([]string{state}, labels...)...)
	}
}

func (s *snapshot) writeQueues(out writer) {
	var all broker.QueueDetails
	deepest := 0
	for _, q := range s.queues {
		all.Ready, all.Unacked, all.Waiting, all.Delayed = all.Ready+q.Ready, all.Unacked+q.Unacked, all.Waiting+q.Waiting, all.Delayed+q.Delayed
		all.Consumers += q.Consumers
		deepest = max(deepest, q.Ready)
	}
	chosen, totals := listed(s.queues), s.totals
	out.gauge("queues", "Queues of every kind.")(float64(len(s.queues)))
	out.gauge("queues_unlisted", "Queues that have no series of their own.")(float64(len(s.queues) - len(chosen)))
	out.gauge("deepest_queue_messages", "Ready messages in the queue that has most.")(float64(deepest))
	out.gauge("consumers", "Consumers of all queues.")(float64(all.Consumers))
	writeDepth(out.gauge("messages", "Messages in all queues.", "state"), all)
	out.counter("published", "Messages taken from clients.")(float64(totals.Published))
	out.counter("unrouted", "Messages from clients that had nowhere to go.")(float64(totals.Unrouted))
	out.counter("delivered", "Deliveries to consumers.")(float64(totals.Delivered))
	out.counter("redelivered", "Deliveries that were flagged as redelivered.")(float64(totals.Redelivered))
	out.counter("acked", "Deliveries that a consumer acknowledged.")(float64(totals.Acked))
	out.counter("refused", "Messages that a full queue refused to their publishers.")(float64(totals.Refused))
	removed := out.counter("removed", "Messages that left a queue unacknowledged: dropped, dead-lettered or lost to the disk.", "reason")
	removed(float64(totals.Expired), "expired")
	removed(float64(totals.Overflowed), "overflowed")
	removed(float64(totals.Discarded), "discarded")
	removed(float64(totals.Damaged), "damaged")

	messages := out.gauge("queue_messages", "Messages in a queue.", "state", "vhost", "queue")
	bytes := out.gauge("queue_bytes", "Their stored size.", "vhost", "queue")
	consumers := out.gauge("queue_consumers", "Consumers of a queue.", "vhost", "queue")
	entered := out.counter("queue_entered", "Messages put in a queue.", "vhost", "queue")
	delivered := out.counter("queue_delivered", "Deliveries from a queue.", "vhost", "queue")
	for _, q := range chosen {
		writeDepth(messages, q, q.Vhost, q.Spec.Name)
		bytes(float64(q.Bytes), q.Vhost, q.Spec.Name)
		consumers(float64(q.Consumers), q.Vhost, q.Spec.Name)
		entered(float64(q.Traffic.Entered), q.Vhost, q.Spec.Name)
		delivered(float64(q.Traffic.Delivered), q.Vhost, q.Spec.Name)
	}
}
