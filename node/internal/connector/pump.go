package connector

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/endpoint"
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
			wake.Sleep(p.ctx, pauseAfter(p.health.failed(err)))
		}
	}
	if _, abandoned := p.abandons(); abandoned && !p.cleanedUp {
		p.health.logger.Warn("a removed shovel's queue is still on the outside broker; take any messages that it holds, and delete it", "queue", p.end.Queue)
	}
}

// serve works until the connection fails or the pump is stopped. It returns nil to be called again at once.
func (p *pump) serve() error {
	switch p.end.Broker.Protocol {
	case endpoint.HTTP:
		return p.serveWebhook()
	case endpoint.Kafka:
		return p.serveKafka()
	}
	return p.serveAMQP()
}

func (p *pump) serveAMQP() error {
	l, err := p.dial()
	if err != nil {
		return err
	}
	defer l.close()
	if p.end.Inbound {
		err = p.runInbound(l)
	} else {
		err = p.runOutbound(l)
	}
	if err != nil {
		return l.explain(err)
	}
	return nil
}

// pauseAfter is the longer the more failures there have been in a row.
func pauseAfter(failures int) time.Duration {
	return backoff.Jitter(backoff.Policy{First: firstPause, Max: longestPause}.After(failures))
}

// recovery fires when an end that has failed may count as working, if it stays idle until then.
func (p *pump) recovery() <-chan time.Time {
	if p.health.problem() == "" {
		return nil
	}
	return time.After(recoveredAfter)
}
