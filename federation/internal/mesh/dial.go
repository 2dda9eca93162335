package mesh

import (
	"context"
	"errors"
	"math/bits"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/peering"
	"github.com/ferrymq/ferry/topology"
)

const (
	// Knocks start quick, for a peer that is only restarting, and slow to a steady pace.
	firstKnockInterval   = 250 * time.Millisecond
	knockInterval        = 2 * time.Second
	meteredKnockInterval = 30 * time.Second

	// yieldDelay lets the lesser name dial first where both ends can.
	yieldDelay = 500 * time.Millisecond
	// blindPatience is short, because no knock is sent during a dial.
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
	answers chan peering.Answer
	// knocks counts those since the last connection.
	knocks int
	// blindOnly is set if the last connection was made with no knock answered.
	blindOnly bool
}

func (m *Mesh) dial(ctx context.Context, peer string) {
	d := &dialler{answers: make(chan peering.Answer, 1)}
	d.caller = m.newCaller(peer, d.answers)
	defer d.door.Close()
	for fresh := true; ctx.Err() == nil; {
		m.mu.Lock()
		s, names, told := m.peer(peer).session, m.addressesOf(peer), m.told
		m.mu.Unlock()
		switch {
		case s != nil:
			await(ctx, s.done)
			fresh = true
		case len(names) == 0:
			await(ctx, told) // the peer only dials out, unless news says otherwise
		case fresh:
			fresh, d.knocks = false, 0
			sleep(ctx, m.stagger(peer))
			select {
			case <-d.answers: // from before the last connection
			default:
			}
		default:
			fresh = d.round(ctx, names)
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

// round knocks once and dials if that is answered. It reports whether to start afresh.
func (d *dialler) round(ctx context.Context, names []string) bool {
	d.knock(ctx, names)
	timer := time.NewTimer(d.interval())
	defer timer.Stop()
	for answered := false; ; answered = true {
		select {
		case answer := <-d.answers:
			if at, worth := d.worthDialling(answer.News); worth {
				began := time.Now()
				err := d.mesh.call(ctx, d.peer, answer.Address, d.patience)
				if other := d.alternative(names, answer.Address); other != nil && errors.Is(err, peering.ErrNoAnswer) {
					err = d.mesh.call(ctx, d.peer, other, d.patience)
				}
				d.conclude(at, time.Since(began), err)
				d.report(ctx, err)
				d.blindOnly = false
				return sleep(ctx, firstPenalty-min(time.Since(began), firstPenalty)) // no failure may spin
			}
		case <-timer.C:
			d.knocks++
			return !answered && d.dialBlind(ctx, names)
		case <-ctx.Done():
			return false
		}
	}
}

// alternative picks another of the peer's addresses, or nil. The quickest to
// answer a knock may be on a path that loses larger packets.
func (d *dialler) alternative(names []string, tried net.Addr) net.Addr {
	addresses, _ := d.resolved(names)
	addresses = slices.DeleteFunc(addresses, func(address net.Addr) bool { return address.String() == tried.String() })
	if len(addresses) == 0 {
		return nil
	}
	return addresses[rand.N(len(addresses))]
}

func (d *dialler) interval() time.Duration {
	longest := knockInterval
	if link, _ := d.mesh.current.Load().Topology.Link(d.mesh.self, d.peer); link.Metered {
		longest = meteredKnockInterval
	}
	interval := min(firstKnockInterval<<min(d.knocks, 8), longest)
	return interval - rand.N(interval/8)
}

// dialBlind now and then dials a site that answers no knock: a firewall may
// pass only QUIC, and a failed handshake tells more than silence does. It
// reports whether a link came of it.
func (d *dialler) dialBlind(ctx context.Context, names []string) (linked bool) {
	const first, rarest = 4, 1024
	// Where only QUIC has got through before, or early in an outage, dial more often.
	often := d.blindOnly && d.knocks < rarest || bits.OnesCount(uint(d.knocks)) == 1
	if d.knocks%first != 0 || !often && d.knocks%rarest != 0 {
		return false
	}
	addresses, failure := d.resolved(names)
	if len(addresses) > 0 {
		began := time.Now()
		err := d.mesh.call(ctx, d.peer, addresses[rand.N(len(addresses))], blindPatience)
		if !errors.Is(err, peering.ErrNoAnswer) {
			code := peering.CodeOf(err)
			failure, linked = err, code == peering.Silent || code == peering.Leaving || errors.Is(err, peering.ErrRestarted)
			linked = linked || time.Since(began) > maxPenalty
			d.blindOnly = linked && len(d.answers) == 0
		}
	}
	d.report(ctx, failure)
	return linked
}

func (d *dialler) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		d.mesh.noteFailure(d.peer, err)
	}
}
