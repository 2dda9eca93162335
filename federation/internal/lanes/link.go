package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// link is one session with a neighbour. Nothing in it outlives the connection.
type link struct {
	peer         string
	wakeBatches  func()
	wakeReceipts func()
	sentMessages int64
	acceptances  uint64
	paused       bool

	tracks    map[wire.Stream]*track
	classes   [3]class
	clock     uint64 // virtual time, for fair queueing
	gathering gathering

	inboundFlows map[flowKey]*inboundFlow
	waiting      map[*inboundFlow]struct{}
	owed         []*inboundFlow // whose receipts are due
	// Those receipts may wait while none is urgent, and they answer few messages.
	owesUrgently bool
	owedMessages int

	inboundFlowBytes int
	doubted          map[string]bool // by the site in whose name it came
}

// track is the flows of one stream that use one link. They share batches.
type track struct {
	stream    wire.Stream
	flows     []*flow
	queued    bool
	turn      int
	gathering bool // it waits for the link's max_delay
}

// class is the tracks of one priority that may have something to send.
type class struct {
	tracks []*track
	finish uint64
}

// byteCosts share a busy link 256 : 16 : 1 between urgent, normal and bulk, so none is starved.
var byteCosts = [3]uint64{1, 16, 256}

func classOf(priority topology.Priority) int {
	switch priority {
	case topology.Urgent:
		return 0
	case topology.Bulk:
		return 2
	default:
		return 1
	}
}

// LinkUp starts a session. The functions say that NextBatch or NextReceipts may have something.
func (e *Engine) LinkUp(tx *store.Tx, peer string, wakeBatches, wakeReceipts func()) {
	e.LinkDown(tx, peer)
	e.links[peer] = &link{
		peer: peer, wakeBatches: wakeBatches, wakeReceipts: wakeReceipts,
		tracks: map[wire.Stream]*track{}, inboundFlows: map[flowKey]*inboundFlow{}, waiting: map[*inboundFlow]struct{}{},
		doubted: map[string]bool{},
	}
	for _, f := range e.flows {
		if e.Route(f.to).Next == peer {
			e.attach(tx, f)
		}
	}
}

// LinkDown ends a session.
func (e *Engine) LinkDown(tx *store.Tx, peer string) {
	l := e.links[peer]
	if l == nil {
		return
	}
	delete(e.links, peer)
	for _, t := range l.tracks {
		for _, f := range t.flows {
			f.sender = sender{}
		}
	}
	for _, g := range l.inboundFlows {
		g.link = nil
		if g.flow != nil {
			g.flow.inboundFlows = slices.DeleteFunc(g.flow.inboundFlows, func(other *inboundFlow) bool { return other == g })
		}
	}
	e.Detours.prune(tx)
}

func (e *Engine) attachAll(tx *store.Tx) {
	for _, f := range e.flows {
		e.attach(tx, f)
	}
}

// attach puts a flow on the link that its route says.
func (e *Engine) attach(tx *store.Tx, f *flow) {
	var wanted *link
	if e.isMember(f.to) && !f.forking {
		wanted = e.links[e.Route(f.to).Next]
	}
	if f.link == wanted {
		return
	}
	e.detach(f)
	if wanted == nil {
		return
	}
	f.link, f.track = wanted, wanted.tracks[f.Stream]
	if f.track == nil {
		f.track = &track{stream: f.Stream}
		wanted.tracks[f.Stream] = f.track
	}
	f.track.flows = append(f.track.flows, f)
	// The neighbour may hold some of a backlog already, so ask before sending it again.
	if f.floor.Position < f.top || f.lacksProof() {
		e.startAttempt(f, mustProbe, f.floor.Position)
	} else {
		e.startAttempt(f, sending, f.floor.Position)
	}
	e.grew(tx, f)
}

func (e *Engine) detach(f *flow) {
	l, t := f.link, f.track
	if l == nil {
		return
	}
	f.sender = sender{}
	if t.flows = slices.DeleteFunc(t.flows, func(other *flow) bool { return other == f }); len(t.flows) == 0 {
		delete(l.tracks, t.stream)
	} else {
		l.enqueue(t) // it may have been waiting for this flow's probe
	}
}

func (l *link) enqueue(t *track) {
	if !t.queued {
		t.queued = true
		c := &l.classes[classOf(t.flows[0].priority)]
		c.tracks = append(c.tracks, t)
		l.wakeBatches()
	}
}

// dequeue takes the track whose turn it is, by start-time fair queueing.
func (l *link) dequeue() (*track, int) {
	best := -1
	for i, c := range l.classes {
		if len(c.tracks) > 0 && (best < 0 || max(c.finish, l.clock) < max(l.classes[best].finish, l.clock)) {
			best = i
		}
	}
	if best < 0 {
		return nil, 0
	}
	c := &l.classes[best]
	t := c.tracks[0]
	c.tracks = slices.Delete(c.tracks, 0, 1)
	t.queued = false
	return t, best
}

func (l *link) charge(class, bytes int) {
	c := &l.classes[class]
	l.clock = max(l.clock, c.finish)
	c.finish = l.clock + uint64(bytes)*byteCosts[class]
}

// SentMessages counts the messages sent to a neighbour in this session.
func (e *Engine) SentMessages(peer string) int64 {
	if l := e.links[peer]; l != nil {
		return l.sentMessages
	}
	return 0
}
