package monitor

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/store"
)

const (
	checkTopic = "pulse"
	// slowDiskAfter is how long one write must have lasted for a site to blame its disk.
	slowDiskAfter = 3 * time.Second
	maxCauseBytes = 300
)

// checkRequest asks a neighbour what has become of some lanes that it was sent.
type checkRequest struct {
	Lanes [][3]string `json:"lanes,omitempty"` // origin, lane and destination of those that it relays
}

type checkReply struct {
	Fault string `json:"fault,omitempty"` // why it takes nothing
	// ReadingMillis is how long ago it read part of a batch that is still arriving.
	ReadingMillis *int64 `json:"reading_ms,omitempty"`
	// Downstream has an entry for each lane in the question: nil if none of it waits there.
	Downstream []*downstream `json:"onward,omitempty"`
}

// downstream is the progress that a relay reports beyond itself.
type downstream struct {
	GoodForMillis int64  `json:"good_for_ms,omitempty"` // until its own deadline
	Moving        bool   `json:"moving,omitempty"`      // that rests on evidence, and not just on its having begun to wait
	Cause         string `json:"cause,omitempty"`       // if it does not move
	Culprit       string `json:"culprit,omitempty"`     // the site where that cause lies
}

// check is what one neighbour is to be asked about.
type check struct {
	link     *mesh.Link // nil while it is down
	outboxes []lanes.OutboxID
	urgent   bool // some have not stalled yet, so a metered link's budget must not stand in the way
}

// checkProgress asks a neighbour for evidence that some outboxes move, though no acknowledgement has come.
func (m *Monitor) checkProgress(ctx context.Context, peer string, d *check) {
	var request checkRequest
	var beyond []lanes.OutboxID
	for _, o := range d.outboxes {
		if o.To != peer {
			request.Lanes, beyond = append(request.Lanes, [3]string{o.Origin, o.Lane, o.To}), append(beyond, o)
		}
	}
	var reply checkReply
	ctx, cancel := context.WithTimeout(ctx, rpc.Timeout)
	defer cancel()
	if d.link != nil {
		// A question is lost with its connection, and must not keep the next from being asked.
		defer context.AfterFunc(d.link.Context(), cancel)()
	}
	_, err := m.mesh.Calls.Start(rpc.Request{To: peer, Topic: checkTopic, Routine: !d.urgent}, request)(ctx, &reply)
	m.store.Update(func(*store.Tx) {
		now, timeout := time.Now(), m.timeout(peer)
		next := m.neighbour(peer, now)
		next.asking, next.fault = false, clip(reply.Fault)
		if err != nil {
			return
		}
		if millis := reply.ReadingMillis; millis != nil && reply.Fault == "" {
			if at := now.Add(-time.Duration(max(*millis, 0)) * time.Millisecond); at.After(next.movedAt) {
				next.movedAt = at
			}
		}
		for _, o := range d.outboxes {
			if w := m.outboxes[o]; o.To == peer && w != nil && !w.due.IsZero() {
				if w.obstacle = ""; next.fault != "" {
					w.obstacle, w.culprit = m.takesNothing(peer, next.fault), peer
				} else if m.engine.Progress(o).Unsent {
					w.prove(next.movedAt)
				}
			}
		}
		for i, o := range beyond[:min(len(beyond), len(reply.Downstream))] {
			if w := m.outboxes[o]; w != nil && !w.due.IsZero() {
				w.applyDownstream(now, reply.Downstream[i], m.engine.Progress(o).Unsent, next.movedAt, timeout)
			}
		}
	})
}

// applyDownstream puts a deadline off as far as both the link and the rest of the way allow.
func (w *outboxState) applyDownstream(now time.Time, rest *downstream, unsent bool, linkMovedAt time.Time, timeout time.Duration) {
	switch {
	case rest == nil && unsent:
		if w.trustLink(linkMovedAt, timeout) {
			w.prove(linkMovedAt)
		}
	case rest == nil:
	case rest.GoodForMillis <= 0:
		w.obstacle, w.culprit = clip(rest.Cause), clip(rest.Culprit)
	case w.obstacle != "" && !rest.Moving:
	case now.Sub(w.due) <= watchInterval:
		// One more look is allowed for each relay, or the margin would shrink along the way.
		goodFor := time.Duration(min(rest.GoodForMillis, 2*meteredStallTimeout.Milliseconds())) * time.Millisecond
		due := now.Add(goodFor + watchInterval + timeout - stallTimeout)
		if linkDue := linkMovedAt.Add(timeout); unsent && linkDue.Before(due) {
			due = linkDue
		}
		if due.Sub(w.due) > watchInterval {
			w.movedAt = now
		}
		if w.extendDeadline(w.movedAt, due); rest.Moving {
			w.obstacle = ""
			w.prove(now)
		}
	}
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxCauseBytes, text) }

func (m *Monitor) answerCheck(_ context.Context, from string, request checkRequest) (reply checkReply, _ error) {
	reply.Fault = m.diskFault(slowDiskAfter)
	m.store.Update(func(*store.Tx) {
		reply.ReadingMillis = m.traffic.ReadingMillis(from)
		now := time.Now()
		for _, names := range request.Lanes {
			reply.Downstream = append(reply.Downstream, m.reportDownstream(now, lanes.OutboxID{Origin: names[0], Lane: names[1], To: names[2], Relayed: true}))
		}
	})
	return reply, nil
}

func (m *Monitor) diskFault(timeout time.Duration) string {
	switch health := m.store.Health(); {
	case health.Waiting > timeout:
		return "its disk hangs"
	case health.Failing != nil:
		return "its disk is failing"
	case health.Full:
		return "its disk is full"
	}
	return ""
}

func (m *Monitor) reportDownstream(now time.Time, o lanes.OutboxID) *downstream {
	p, route, w := m.engine.Progress(o), m.engine.Route(o.To), m.outboxes[o]
	switch {
	case !p.Waiting && p.Gathering:
		return &downstream{GoodForMillis: m.timeout(route.Next).Milliseconds(), Moving: true}
	case !p.Waiting:
		return nil
	case p.Refused:
		return &downstream{Cause: fmt.Sprintf("%s has no room for what %s passes on", route.Next, m.site), Culprit: route.Next}
	case !route.Live:
		return &downstream{Cause: m.site + " has no working path onward", Culprit: o.To}
	case m.engine.Paused(route.Next):
		return &downstream{Cause: fmt.Sprintf("an operator has paused the link from %s to %s", m.site, route.Next), Culprit: route.Next}
	case w != nil && w.hasMoved(p):
		return &downstream{GoodForMillis: m.timeout(route.Next).Milliseconds(), Moving: true}
	case w == nil || w.due.IsZero():
		return &downstream{GoodForMillis: m.timeout(route.Next).Milliseconds()}
	case w.obstacle == "" && w.due.Sub(now) >= time.Millisecond:
		return &downstream{GoodForMillis: w.due.Sub(now).Milliseconds(), Moving: !w.provenAt.Before(w.ownAt)}
	}
	cause, culprit := m.causeOfStall(w, p, route.Next)
	return &downstream{Cause: cause, Culprit: culprit}
}

func (m *Monitor) causeOfStall(w *outboxState, p lanes.Progress, peer string) (cause, culprit string) {
	var fault string
	if next := m.neighbours[peer]; next != nil {
		fault = next.fault
	}
	switch {
	case p.Unsent && fault != "":
	case w.obstacle != "":
		return w.obstacle, w.culprit
	case peer != p.To && !p.Unsent:
		return peer + " takes messages and does not pass them on", peer
	}
	return m.takesNothing(peer, fault), peer
}

func (m *Monitor) takesNothing(peer, fault string) string {
	if fault != "" {
		fault = ", because " + fault
	}
	return fmt.Sprintf("%s is connected to %s but takes nothing%s", peer, m.site, fault)
}
