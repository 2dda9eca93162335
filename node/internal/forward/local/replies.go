package local

import (
	"strings"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// askedPrefix stores the topology's queues that a message from here has named for replies.
const askedPrefix = "bridge/asked/"

// AwaitsReplies keeps replies out of the topology's queues, but for those that a request has named.
func (s *Site) AwaitsReplies(tx *store.Tx, queue graph.Resource) bool {
	if !s.Graph.DeclaresQueue(queue.Name) {
		return queue.Name != "" && !strings.HasPrefix(queue.Name, routing.SubscriptionQueue(""))
	}
	_, asked := tx.Get(askedPrefix + queue.Name)
	return asked
}

// NoteRequest remembers that a message which is leaving names one of the topology's queues for replies.
// It goes by the queue's name alone, since a shovel may take the request to another vhost.
func (s *Site) NoteRequest(tx *store.Tx, msg *message.Message) {
	if !props.HasReplyTo(msg.Properties) {
		return
	}
	summary, _ := props.Scan(msg.Properties) // checked when it was routed
	if s.Graph.DeclaresQueue(string(summary.ReplyTo)) {
		key := askedPrefix + string(summary.ReplyTo)
		if _, asked := tx.Get(key); !asked {
			tx.Put(key, []byte{1})
		}
	}
}
