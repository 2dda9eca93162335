package mesh

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/topology"
)

const (
	// yieldDelay lets the lesser name dial first where both ends can.
	yieldDelay = 500 * time.Millisecond
	// blindPatience is short, because each repeat of a dial costs as much as a hundred knocks.
	blindPatience = 2 * time.Second
)

// keepDialling runs one dialler for each link of t.
func (m *Mesh) keepDialling(diallers map[string]context.CancelFunc, t *topology.Topology) {
	for peer, cancel := range diallers {
		if _, declared := t.Link(m.self, peer); !declared {
			cancel()
			delete(diallers, peer)
		}
	}
	for _, link := range t.Links(m.self) {
		if diallers[link.Peer] == nil {
			ctx, cancel := context.WithCancel(m.ctx)
			diallers[link.Peer] = cancel
			m.running.Go(func() { m.dial(ctx, link.Peer) })
		}
	}
}

// dialler brings one link up, again and again.
type dialler struct {
	*caller
	answers chan transport.Answer
	// tcp spaces out the TCP connections that open and then come to nothing, as where another program has the port.
	tcp     backoff
	tcpNews uint64
	// blindOnly is set if the last connection was made with no knock answered.
	blindOnly bool
	drain     drain

	// These last for one outage.
	race     *race
	schedule schedule
	names    []string
	// answered is set if a knock of this round has been, and needless if that showed no reason to dial.
	answered, needless bool
	// silence and tcpFailure are how each transport last failed, and silence is nil once there is other news.
	silence, tcpFailure error
}

func (m *Mesh) dial(ctx context.Context, peer string) {
	d := &dialler{answers: make(chan transport.Answer, 1)}
	d.caller = m.newCaller(peer, d.answers)
	defer d.door.Close()
	for ctx.Err() == nil {
		m.mu.Lock()
		s, names, told := m.peer(peer).session, m.addressesOf(peer), m.told
		m.mu.Unlock()
		switch {
		case s != nil:
			await(ctx, s.done)
		case len(names) == 0:
			await(ctx, told) // the peer only dials out, unless news says otherwise
		default:
			sleep(ctx, m.stagger(peer))
			if winner := d.reach(ctx); winner.conn != nil {
				d.run(ctx, winner)
			}
		}
	}
}

func await(ctx context.Context, done <-chan struct{}) {
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// stagger spreads the dials of a whole fleet, since a hub queues only 32 handshakes.
func (m *Mesh) stagger(peer string) time.Duration {
	t := m.current.Load().Topology
	delay := rand.N(min(time.Duration(len(t.Links(peer))+1)*3*time.Millisecond, time.Second))
	if m.self > peer && m.ownAddress() != "" {
		delay += yieldDelay
	}
	return delay
}

// run serves a connection until it ends.
func (d *dialler) run(ctx context.Context, a attempt) {
	if a.overTCP || a.blind {
		a.at, _ = d.worthDialling(d.last.theirs)
	}
	began, s := time.Now(), newSession(a.conn)
	err := d.mesh.serve(s)
	if d.schedule.allows(a.overTCP) {
		d.blindOnly = a.blind && !d.answered && len(d.answers) == 0
		d.conclude(a.at, time.Since(began), err, s.link != nil)
		switch {
		case a.overTCP && s.link == nil:
			d.tcp.lengthen(d.metered)
		case s.link != nil:
			d.tcp, d.drain = backoff{}, drain{}
		default:
			d.drain.begin()
		}
		if isRefusal(transport.CodeOf(err)) {
			d.tcp.heldTill = d.heldTill // TCP would fare no better
		}
		if ctx.Err() == nil {
			d.mesh.noteFailure(d.peer, err)
		}
	}
	sleep(ctx, firstPenalty-min(time.Since(began), firstPenalty)) // no failure may spin
}
