package lanes

import (
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
)

// OutboxID names what a site holds of one lane for one destination.
type OutboxID struct {
	Origin, Lane, To string
	Relayed          bool
}

// Progress is how far an outbox has got. Its counts mean something only beside earlier ones.
type Progress struct {
	OutboxID
	Added, Settled int64
	Waiting        bool // for the neighbour or the destination to acknowledge something
	Unsent         bool // the neighbour has yet to say that it holds some of that
	Refused        bool
	Gathering      bool // something is held back for the link's max_delay, which does not count as waiting
}

// EachProgress visits every outbox, in no order.
func (e *Engine) EachProgress(visit func(Progress)) {
	for _, l := range e.Origin.lanes {
		for _, box := range l.outboxes {
			visit(box.progress())
		}
	}
	for _, box := range e.relay.outboxes {
		visit(box.progress())
	}
}

// Progress reports on one outbox, which need not exist.
func (e *Engine) Progress(o OutboxID) Progress {
	if box := e.findOutbox(o); box != nil {
		return box.progress()
	}
	return Progress{OutboxID: o}
}

func (e *Engine) findOutbox(o OutboxID) *outbox {
	if o.Relayed {
		return e.relay.outboxes[outboxKey{laneKey{o.Origin, o.Lane}, o.To}]
	}
	if l := e.Origin.lanes[o.Lane]; l != nil {
		return l.outboxes[o.To]
	}
	return nil
}

func (o *outbox) progress() Progress {
	p := Progress{OutboxID: OutboxID{o.origin, o.laneKey.lane, o.to, o.lane == nil}, Refused: o.refused()}
	p.Added, p.Settled = int64(o.closed.accepted), int64(o.closed.accepted)
	for _, f := range o.flows {
		p.Added += int64(f.written / wire.Stride)
		p.Settled += int64(f.floor.Position / wire.Stride)
		due := f.dueThrough()
		unsent := f.floor.Position < due && (f.state != sending || f.cursor < due || len(f.inFlight) > 0)
		p.Unsent, p.Gathering = p.Unsent || unsent, p.Gathering || due < f.top
		// Nobody acknowledges the first pieces of a message whose last has not come.
		p.Waiting = p.Waiting || unsent || f.floor.Position/wire.Stride < due/wire.Stride
	}
	return p
}

// Acceptances grows whenever a neighbour says that it holds more of what it was sent in this session.
func (e *Engine) Acceptances(peer string) uint64 {
	if l := e.links[peer]; l != nil {
		return l.acceptances
	}
	return 0
}

// Choices are the sites that may have a lane's messages for Anywhere.
func (o *Origin) Choices(lane string) []string { return o.engine.network.Rules[lane].Choices }
