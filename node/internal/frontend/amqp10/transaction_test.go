package amqp10

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// The handles of a transacted peer.
const (
	toOut = iota
	fromIn
	toCoordinator
)

func control(kind wire.Descriptor, id []byte, fail bool) []byte {
	b := wire.BeginList(wire.AppendDescriptor(nil, wire.ValueSection), kind)
	if id != nil {
		b.Binary(id)
		b.Bool(fail)
	}
	return b.End()
}

func transacted(s *site) *peer {
	s.connect().send("in", "job")
	p := s.peer(512, window)
	p.attachSender(toOut, target("out"))
	p.attachReceiver(fromIn, "in")
	p.attachSender(toCoordinator, coordinator())
	p.grant(fromIn, 0, 1)
	p.gets("job")
	return p
}

// work starts a transaction that sends two results, and accepts a delivery.
func (p *peer) work(delivery uint32, settled bool) (id []byte) {
	p.t.Helper()
	p.transfer(wire.Transfer{Handle: toCoordinator}, control(wire.DeclareType, nil, false))
	id = p.disposition().State.Transaction
	within := wire.State{Outcome: wire.Accepted, Transaction: id}
	for range 2 {
		p.transfer(wire.Transfer{Handle: toOut, State: wire.State{Transaction: id}}, data("result"))
		equal(p.t, p.disposition().State, within)
	}
	p.send(&wire.Disposition{Receiver: true, First: delivery, Last: delivery, Settled: settled, State: within})
	return id
}

func (p *peer) discharge(id []byte, fail bool) {
	p.transfer(wire.Transfer{Handle: toCoordinator}, control(wire.DischargeType, id, fail))
}

func TestACommitIsWholeAndIsAnsweredAfterTheSync(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := transacted(s)
		id := p.work(0, true)
		p.send(&wire.Detach{Handle: fromIn, Closed: true})
		p.detached()
		s.holds("in 0+1", "out 0+0")
		open := s.disk.shut()
		p.discharge(id, false)
		p.quiet()
		open()
		equal(t, p.disposition().State, accepted)
		p.discharge(id, false)
		equal(t, p.disposition().State.Error.Condition, wire.UnknownTransaction)
		s.stop()
		s.start()
		s.holds("in 0+0", "out 2+0")
	})
}

func TestARollbackLeavesWhatTheClientStillHolds(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := transacted(s)
		p.discharge(p.work(0, true), true)
		equal(t, p.disposition().State, accepted)
		s.holds("in 1+0", "out 0+0")
		p.grant(fromIn, 1, 1)
		again, header := p.gets("job")
		equal(t, header.DeliveryCount, uint32(1))

		p.discharge(p.work(again, false), true)
		p.disposition()
		s.holds("in 0+1", "out 0+0")
		p.discharge(p.work(again, false), false)
		equal(t, p.disposition(), wire.Disposition{First: again, Last: again, Settled: true, State: accepted})
		equal(t, p.disposition().State, accepted)
		s.holds("in 0+0", "out 2+0")
	})
}

func TestATransactionThatCannotCommitDoesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*site, *peer, []byte){
		"a full queue": func(s *site, p *peer, id []byte) {
			p.transfer(wire.Transfer{Handle: toOut, Settled: true, State: wire.State{Transaction: id}}, data("one too many"))
		},
		"a refused message": func(s *site, p *peer, id []byte) {
			p.transfer(wire.Transfer{Handle: toOut, Format: 1, State: wire.State{Transaction: id}}, nil)
			equal(s.t, p.disposition().State.Outcome, wire.Rejected)
		},
		"no coordinator": func(s *site, p *peer, _ []byte) {
			p.send(&wire.Detach{Handle: toCoordinator, Closed: true})
			p.detached()
			p.attachSender(toCoordinator, coordinator())
		},
	} {
		inBubble(t, func(t *testing.T, s *site) {
			t.Log(name)
			s.declare(routing.QueueSpec{Name: "out", MaxLength: new(int64(2)), Overflow: new(routing.RejectNew)})
			p := transacted(s)
			id := p.work(0, true)
			spoil(s, p, id)
			p.discharge(id, false)
			equal(t, p.disposition().State.Outcome, wire.Rejected)
			s.holds("in 1+0", "out 0+0")
		})
	}
}
