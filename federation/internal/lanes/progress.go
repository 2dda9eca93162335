package lanes

import (
	"github.com/ferrymq/ferry/federation/internal/wire"
)

// Outlet names what a site holds of one lane for one destination.
type Outlet struct {
	Origin, Lane, To string
	Relayed          bool
}

// Progress is how far an outlet has got. Its counts mean something only beside earlier ones.
type Progress struct {
	Outlet
	Added, Settled int64
	Waiting        bool // for the neighbour or the destination to acknowledge something
	Unsent         bool // the neighbour has yet to say that it holds some of that
	Refused        bool
}

// EachProgress visits every outlet, in no order.
func (e *Engine) EachProgress(visit func(Progress)) {
	for _, l := range e.own {
		for _, box := range l.outboxes {
			visit(box.progress())
		}
	}
	for _, box := range e.relayed {
		visit(box.progress())
	}
}

// Progress reports on one outlet, which need not exist.
func (e *Engine) Progress(o Outlet) Progress {
	if box := e.outlet(o); box != nil {
		return box.progress()
	}
	return Progress{Outlet: o}
}

func (e *Engine) outlet(o Outlet) *outbox {
	if o.Relayed {
		return e.relayed[outboxKey{laneKey{o.Origin, o.Lane}, o.To}]
	}
	if l := e.own[o.Lane]; l != nil {
		return l.outboxes[o.To]
	}
	return nil
}

func (o *outbox) progress() Progress {
	p := Progress{Outlet: Outlet{o.origin, o.laneKey.lane, o.to, o.lane == nil}, Refused: o.refused()}
	p.Added, p.Settled = int64(o.closed.accepted), int64(o.closed.accepted)
	for _, f := range o.flows {
		p.Added += int64(f.written / wire.Stride)
		p.Settled += int64(f.floor.Position / wire.Stride)
		unsent := f.floor.Position < f.top && (f.state != sending || f.cursor < f.top || len(f.inFlight) > 0)
		p.Unsent = p.Unsent || unsent
		// Nobody acknowledges the first pieces of a message whose last has not come.
		p.Waiting = p.Waiting || unsent || f.floor.Position/wire.Stride < f.top/wire.Stride
	}
	return p
}

// Landings grows whenever a neighbour says that it holds more of what it was sent in this session.
func (e *Engine) Landings(peer string) uint64 {
	if l := e.links[peer]; l != nil {
		return l.landings
	}
	return 0
}

// Choices are the sites that may have a lane's messages for Anywhere.
func (e *Engine) Choices(lane string) []string { return e.network.Rules[lane].Choices }
