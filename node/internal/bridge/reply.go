package bridge

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// replyLane carries replies back to the sites that asked, and replayed dead letters to where they died. It needs no rule in the topology.
const replyLane = "~reply"

// planReply sends a message to the queue of its key at the site that it answers.
func (b *Bridge) planReply(r *broker.Plan) broker.Outcome {
	if r.ReplySite == b.site {
		r.EnterQueue(r.Message.Key)
		return broker.Unrouted
	}
	queue := cmp.Or(r.HomeQueue, r.Message.Key)
	if _, member := b.topology.Site(r.ReplySite); !member || queue == "" {
		return broker.Unrouted
	}
	b.plan.reply, r.Copies = append(b.plan.reply, r.ReplySite), 2 // the lane cuts a large one into pieces
	b.stamp(r, &journey{queue: queue, moved: true})
	return broker.Placed
}
