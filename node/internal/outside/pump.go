package outside

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/topology"
)

const (
	// windowMessages is the most that one end has sent or taken without an acknowledgement,
	// and so the most that one failure can repeat.
	windowMessages = 256
	windowBytes    = 8 << 20

	firstPause   = 100 * time.Millisecond
	longestPause = 15 * time.Second
	// calmAfter is how long an end that failed must then sit idle, to count as working without having moved anything.
	calmAfter = time.Second
)

// pump serves one outside end, over one connection after another.
type pump struct {
	Config
	end    topology.OutsideEnd
	health *health

	ctx  context.Context
	stop context.CancelCauseFunc
	done chan struct{}

	// cautious counts the messages still to be sent one at a time. While the outside broker
	// refuses some, later ones in a window would overtake them.
	cautious int
}

func newPump(config Config, end topology.OutsideEnd) *pump {
	p := &pump{Config: config, end: end, health: newHealth(config.Logger, end), done: make(chan struct{})}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	return p
}

func (p *pump) run() {
	defer close(p.done)
	for p.ctx.Err() == nil {
		if err := p.serve(); p.ctx.Err() == nil {
			p.backOff(p.ctx, err)
		}
	}
}

// serve works until the connection fails or the pump is stopped.
func (p *pump) serve() error {
	l, err := p.dial()
	if err != nil {
		return err
	}
	defer l.close()
	client, err := p.Broker.Connect(broker.DefaultVhost)
	if err != nil {
		return err
	}
	defer client.Close()
	if p.end.Inbound {
		return l.explain(p.bringIn(l, client))
	}
	return l.explain(p.sendOut(l, client))
}

// backOff reports a failure, and waits the longer the more there have been in a row.
func (p *pump) backOff(ctx context.Context, cause error) {
	pause := min(firstPause<<min(p.health.failed(cause)-1, 16), longestPause)
	select {
	case <-time.After(pause - rand.N(pause/4)):
	case <-ctx.Done():
	}
}

// await receives the next piece of work, or returns false once the link or the source has ended.
func await[T any](p *pump, l *link, source <-chan T) (work T, ok bool) {
	var calm <-chan time.Time
	if p.health.problem() != "" {
		calm = time.After(calmAfter)
	}
	for l.ctx.Err() == nil {
		select {
		case work, ok = <-source:
			return work, ok
		case <-calm:
			p.health.working()
		case <-l.ctx.Done():
		}
	}
	return work, false
}
