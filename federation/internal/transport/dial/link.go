package dial

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// yieldDelay lets the lesser name dial first where both ends can.
	yieldDelay = 500 * time.Millisecond
	// blindTimeout is short, because each repeat of a dial costs as much as a hundred probes.
	blindTimeout = 2 * time.Second
)

// linkDialer brings one link up, again and again.
type linkDialer struct {
	*caller
	answers chan transport.Answer
	// tcp spaces out the TCP connections that open and then come to nothing, as where another program has the port.
	tcp         backoff.State
	tcpRevision uint64
	// blindOnly is set if the last connection was made with no probe answered.
	blindOnly bool
	drain     drain

	// These last for one outage.
	race     *race
	schedule schedule
	names    []string
	// answered is set if a probe of this round has been, and needless if that showed no reason to dial.
	answered, needless bool
	// silence and tcpFailure are how each transport last failed, and silence is nil once there is other news.
	silence, tcpFailure error
}

func (dialer *Dialer) dial(ctx context.Context, peer string) {
	d := &linkDialer{answers: make(chan transport.Answer, 1)}
	d.caller = dialer.newCaller(peer, d.answers)
	defer d.prober.Close()
	for ctx.Err() == nil {
		switch p := dialer.Site.Peer(peer); {
		case p.Disconnected != nil:
			wake.Wait(ctx, p.Disconnected)
		case len(p.Addresses) == 0:
			wake.Wait(ctx, p.Revised) // the peer only dials out, unless news says otherwise
		default:
			wake.Sleep(ctx, dialer.stagger(peer))
			if winner := d.reach(ctx); winner.conn != nil {
				d.run(ctx, winner)
			}
		}
	}
}

// stagger spreads the dials of a whole fleet, since a hub queues only 32 handshakes.
func (dialer *Dialer) stagger(peer string) time.Duration {
	t := dialer.Site.Topology()
	delay := rand.N(min(time.Duration(len(t.Links(peer))+1)*3*time.Millisecond, time.Second))
	if dialer.Self > peer && dialer.Site.Listens() {
		delay += yieldDelay
	}
	return delay
}

// run serves a connection until it ends.
func (d *linkDialer) run(ctx context.Context, a attempt) {
	if a.overTCP || a.blind {
		a.at, _ = d.worthDialling(d.last.theirs)
	}
	began := time.Now()
	linked, err := d.dialer.Site.Serve(a.conn)
	if d.schedule.allows(a.overTCP) {
		d.blindOnly = a.blind && !d.answered && len(d.answers) == 0
		d.conclude(a.at, time.Since(began), err, linked)
		switch {
		case a.overTCP && !linked:
			d.tcp.Fail(retryPolicy(d.metered))
		case linked:
			d.tcp, d.drain = backoff.State{}, drain{}
		default:
			d.drain.begin()
		}
		if transport.CodeOf(err).IsRefusal() {
			d.tcp.Until = d.retry.Until // TCP would fare no better
		}
		if ctx.Err() == nil {
			d.dialer.Site.NoteFailure(d.peer, err)
		}
	}
	wake.Sleep(ctx, firstRetryDelay-min(time.Since(began), firstRetryDelay)) // no failure may spin
}
