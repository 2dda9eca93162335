package connector

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const (
	// windowMessages is the most that one end has sent or taken without an acknowledgement,
	// and so the most that one failure can repeat.
	windowMessages = 256
	windowBytes    = 8 << 20

	firstPause   = 100 * time.Millisecond
	longestPause = 15 * time.Second
	// recoveredAfter is how long an end that failed must then sit idle, to count as working without having moved anything.
	recoveredAfter = time.Second
)

// pump serves one outside end, over one connection after another.
type pump struct {
	Config
	end      topology.OutsideEnd
	health   *health
	overflow *overflow

	ctx  context.Context
	stop context.CancelCauseFunc
	done chan struct{}

	// sendSingly counts the messages still to be sent one at a time. While the outside broker refuses some,
	// later ones in a window would overtake them, and it would not be known which one closed a channel.
	sendSingly int
	suspect    suspect

	// These are for an inbound end.
	window      window
	neededBytes int64 // the room on the disk that the last message to be given back lacked
	cleanedUp   bool  // its own queue has been deleted, after the shovel left the topology
}

func newPump(config Config, end topology.OutsideEnd, overflow *overflow) *pump {
	p := &pump{Config: config, end: end, health: newHealth(config.Logger, end), overflow: overflow, window: newWindow(), done: make(chan struct{})}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	return p
}

func (p *pump) run() {
	defer close(p.done)
	for p.ctx.Err() == nil {
		if err := p.serve(); err != nil && p.ctx.Err() == nil {
			p.backOff(p.ctx, err)
		}
	}
	if _, abandoned := p.abandons(); abandoned && !p.cleanedUp {
		p.health.logger.Warn("a removed shovel's queue is still on the outside broker; take any messages that it holds, and delete it", "queue", p.end.Queue)
	}
}

// serve works until the connection fails or the pump is stopped. It returns nil to be called again at once.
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
		return l.explain(p.runInbound(l, client))
	}
	if err := p.runOutbound(l, client); err != nil {
		return l.explain(err)
	}
	return nil
}

// backOff reports a failure, and waits the longer the more there have been in a row.
func (p *pump) backOff(ctx context.Context, cause error) {
	pause := backoff.Policy{First: firstPause, Max: longestPause}.After(p.health.failed(cause))
	wake.Sleep(ctx, backoff.Jitter(pause))
}

// await receives the next piece of work, or returns false once the connection or the source has ended.
func await[T any](p *pump, l *remote, source <-chan T) (work T, ok bool) {
	recovery := p.recovery()
	for l.ctx.Err() == nil {
		select {
		case work, ok = <-source:
			return work, ok
		case <-recovery:
			p.health.working()
		case <-l.ctx.Done():
		}
	}
	return work, false
}

// recovery fires when an end that has failed may count as working, if it stays idle until then.
func (p *pump) recovery() <-chan time.Time {
	if p.health.problem() == "" {
		return nil
	}
	return time.After(recoveredAfter)
}
