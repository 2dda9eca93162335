package federation

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
)

const (
	pulseTopic = "pulse"
	// slowDiskAfter is how long one write must have lasted for a site to blame its disk.
	slowDiskAfter = 3 * time.Second
	maxCauseBytes = 300
)

// pulseQuestion asks a neighbour what has become of some lanes that it was sent.
type pulseQuestion struct {
	Lanes [][3]string `json:"lanes,omitempty"` // origin, lane and destination of those that it relays
}

type pulseAnswer struct {
	Fault string `json:"fault,omitempty"` // why it takes nothing
	// ReadingMillis is how long ago it read part of a batch that is still arriving.
	ReadingMillis *int64 `json:"reading_ms,omitempty"`
	// Onward has an entry for each lane in the question: nil if none of it waits there.
	Onward []*onward `json:"onward,omitempty"`
}

// onward is a relay's word for the rest of the way.
type onward struct {
	GoodForMillis int64  `json:"good_for_ms,omitempty"` // until its own deadline
	Moving        bool   `json:"moving,omitempty"`      // that rests on evidence, and not just on its having begun to wait
	Cause         string `json:"cause,omitempty"`       // if it does not move
}

// doubt is what one neighbour is to be asked about.
type doubt struct {
	session  *session
	outlets  []lanes.Outlet
	pressing bool // some have not stalled yet, so a metered link's allowance must not stand in the way
}

// takePulse asks a neighbour for evidence that some outlets move, though no acknowledgement has come.
func (m *Member) takePulse(ctx context.Context, peer string, d *doubt) {
	var question pulseQuestion
	var beyond []lanes.Outlet
	for _, o := range d.outlets {
		if o.To != peer {
			question.Lanes, beyond = append(question.Lanes, [3]string{o.Origin, o.Lane, o.To}), append(beyond, o)
		}
	}
	var answer pulseAnswer
	ctx, cancel := context.WithTimeout(ctx, rpc.Timeout)
	defer cancel()
	if d.session != nil {
		// A question is lost with its connection, and must not keep the next from being asked.
		defer context.AfterFunc(d.session.link.Context(), cancel)()
	}
	_, err := m.mesh.Calls.Start(rpc.Request{To: peer, Topic: pulseTopic, Routine: !d.pressing}, question)(ctx, &answer)
	m.store.Update(func(*store.Tx) {
		now, patience := time.Now(), m.patience(peer)
		next := m.neighbour(peer, now)
		next.asking, next.fault = false, clip(answer.Fault)
		if err != nil {
			return
		}
		if millis := answer.ReadingMillis; millis != nil && answer.Fault == "" {
			if at := now.Add(-time.Duration(max(*millis, 0)) * time.Millisecond); at.After(next.movedAt) {
				next.movedAt = at
			}
		}
		for _, o := range d.outlets {
			if w := m.watch.outlets[o]; o.To == peer && w != nil && !w.due.IsZero() {
				if w.obstacle = ""; next.fault != "" {
					w.obstacle = m.takesNothing(peer, next.fault)
				} else if m.engine.Progress(o).Unsent {
					w.prove(next.movedAt)
				}
			}
		}
		for i, o := range beyond[:min(len(beyond), len(answer.Onward))] {
			if w := m.watch.outlets[o]; w != nil && !w.due.IsZero() {
				w.hear(now, answer.Onward[i], m.engine.Progress(o).Unsent, next.movedAt, patience)
			}
		}
	})
}

// hear puts a deadline off as far as both the link and the rest of the way allow.
func (w *watched) hear(now time.Time, rest *onward, unsent bool, linkMovedAt time.Time, patience time.Duration) {
	switch {
	case rest == nil && unsent:
		if w.trustLink(linkMovedAt, patience) {
			w.prove(linkMovedAt)
		}
	case rest == nil:
	case rest.GoodForMillis <= 0:
		w.obstacle = clip(rest.Cause)
	case w.obstacle != "" && !rest.Moving:
	case now.Sub(w.due) <= watchInterval:
		// One more look is allowed for each relay, or the margin would shrink along the way.
		goodFor := time.Duration(min(rest.GoodForMillis, 2*meteredPatience.Milliseconds())) * time.Millisecond
		due := now.Add(goodFor + watchInterval + patience - stallPatience)
		if linkDue := linkMovedAt.Add(patience); unsent && linkDue.Before(due) {
			due = linkDue
		}
		if due.Sub(w.due) > watchInterval {
			w.movedAt = now
		}
		if w.putOff(w.movedAt, due); rest.Moving {
			w.obstacle = ""
			w.prove(now)
		}
	}
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxCauseBytes, text) }

func (m *Member) answerPulse(_ context.Context, from string, question pulseQuestion) (answer pulseAnswer, _ error) {
	answer.Fault = m.diskFault(slowDiskAfter)
	m.store.Update(func(*store.Tx) {
		if s := m.traffic[from].session; s != nil {
			answer.ReadingMillis = s.reading.sinceMillis()
		}
		now := time.Now()
		for _, names := range question.Lanes {
			answer.Onward = append(answer.Onward, m.vouch(now, lanes.Outlet{Origin: names[0], Lane: names[1], To: names[2], Relayed: true}))
		}
	})
	return answer, nil
}

func (m *Member) diskFault(patience time.Duration) string {
	switch health := m.store.Health(); {
	case health.Waiting > patience:
		return "its disk hangs"
	case health.Failing != nil:
		return "its disk is failing"
	case health.Full:
		return "its disk is full"
	}
	return ""
}

func (m *Member) vouch(now time.Time, o lanes.Outlet) *onward {
	p, route, w := m.engine.Progress(o), m.engine.Route(o.To), m.watch.outlets[o]
	switch {
	case !p.Waiting:
		return nil
	case p.Refused:
		return &onward{Cause: fmt.Sprintf("%s has no room for what %s passes on", route.Next, m.site)}
	case !route.Live:
		return &onward{Cause: m.site + " has no working path onward"}
	case m.engine.Paused(route.Next):
		return &onward{Cause: fmt.Sprintf("an operator has paused the link from %s to %s", m.site, route.Next)}
	case w != nil && w.hasMoved(p):
		return &onward{GoodForMillis: m.patience(route.Next).Milliseconds(), Moving: true}
	case w == nil || w.due.IsZero():
		return &onward{GoodForMillis: m.patience(route.Next).Milliseconds()}
	case w.obstacle == "" && w.due.Sub(now) >= time.Millisecond:
		return &onward{GoodForMillis: w.due.Sub(now).Milliseconds(), Moving: !w.provenAt.Before(w.ownAt)}
	}
	return &onward{Cause: m.causeOfStall(w, p, route.Next)}
}

func (m *Member) causeOfStall(w *watched, p lanes.Progress, peer string) string {
	var fault string
	if next := m.watch.neighbours[peer]; next != nil {
		fault = next.fault
	}
	switch {
	case p.Unsent && fault != "":
	case w.obstacle != "":
		return w.obstacle
	case peer != p.To && !p.Unsent:
		return peer + " takes messages and does not pass them on"
	}
	return m.takesNothing(peer, fault)
}

func (m *Member) takesNothing(peer, fault string) string {
	if fault != "" {
		fault = ", because " + fault
	}
	return fmt.Sprintf("%s is connected to %s but takes nothing%s", peer, m.site, fault)
}

// reading notes when a link last brought bytes, so that a batch which takes long to cross counts as progress.
type reading struct {
	began           time.Time
	readAt, wholeAt atomic.Int64 // since began
}

func (r *reading) noteWhole() { r.wholeAt.Store(int64(time.Since(r.began))) }

func (r *reading) sinceMillis() *int64 {
	if at := r.readAt.Load(); at > r.wholeAt.Load() {
		return new((time.Since(r.began) - time.Duration(at)).Milliseconds())
	}
	return nil
}

type notingReader struct {
	io.Reader
	*reading
}

func (r notingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if n > 0 {
		r.readAt.Store(int64(time.Since(r.began)))
	}
	return n, err
}

type notingStripe struct {
	stripe.Conn
	reading *reading
}

func (s notingStripe) Read(buffer []byte) (int, error) {
	return notingReader{s.Conn, s.reading}.Read(buffer)
}
