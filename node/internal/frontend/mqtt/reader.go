package mqtt

import (
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
)

// reader turns a client's packets into calls of the broker. Only its own goroutine touches it.
type reader struct {
	*connection
	input         input
	intake        broker.Intake
	batch         *batch // borrowed while there are packets in hand
	disconnection broker.Disconnection
	heardAt       time.Time // when it last had something from the client

	retained      broker.RetainedFeed
	readMeanwhile bool // the aheadReader has, so whole packets may be waiting

	publish       wire.Publish
	topic         string // the latest, which leads to
	exchange, key string
	aliasedTopics map[uint16]string
	unreleased    map[uint16]struct{} // QoS 2 messages of this connection
}

// input cuts packets from what a client has sent.
type input struct {
	*frontend.Input
	maxBytes int
	takesDup bool
}

// cut takes the next packet, if all of it is there. It is valid until the next read.
func (in *input) cut() (packet wire.Packet, ok bool, err error) {
	if in.takesDup {
		wire.ClearDup(in.Unread)
	}
	packet, in.Wanted, err = wire.Cut(in.Unread, in.maxBytes)
	if ok = in.Wanted > 0 && in.Wanted <= len(in.Unread); ok {
		in.Unread = in.Unread[in.Wanted:]
	}
	return packet, ok, err
}

// batch is what one read brought, so that it reaches the broker in one record.
type batch struct {
	messages   []broker.Publication
	ids        []uint16 // of the messages; 0 at QoS 0
	properties []byte

	settlements []broker.Settlement
	completed   []uint16
	releases    []byte // PUBRELs, to be sent once the settlements are safe
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (r *reader) run() error {
	for {
		r.batch, r.heardAt = batches.Get().(*batch), time.Now()
		err := r.handleAll()
		// What came before a bad packet, or before DISCONNECT, still counts.
		if flushErr := r.flush(); flushErr != nil {
			err = flushErr
		}
		batches.Put(r.batch)
		r.batch, r.publish = nil, wire.Publish{Topic: r.publish.Topic}
		if err != nil {
			return err
		}
		if r.readMeanwhile {
			r.readMeanwhile = false
			continue
		}
		if err := r.intake.Expect(r.ctx, r.client, r.input.Wanted); err != nil {
			return err
		}
		if err := r.conn.Fill(r.intake.Holding()); err != nil {
			return err
		}
	}
}

func (r *reader) handleAll() error {
	for {
		packet, ok, err := r.input.cut()
		if ok {
			err = r.handle(packet)
		}
		if !ok || err != nil {
			return err
		}
	}
}

func (r *reader) handle(packet wire.Packet) error {
	switch packet.Type {
	case wire.TypePublish:
		return r.takePublish(packet)
	case wire.TypePuback, wire.TypePubrec, wire.TypePubrel, wire.TypePubcomp:
		return r.takeAck(packet)
	case wire.TypePingreq:
		if len(packet.Body) > 0 {
			return wire.Errorf(wire.MalformedPacket, "a PINGREQ has no body")
		}
		return r.post(&note{packets: wire.AppendPingresp(nil)})
	}
	if err := r.flush(); err != nil {
		return err
	}
	switch packet.Type {
	case wire.TypeSubscribe, wire.TypeUnsubscribe:
		return r.changeSubscriptions(packet)
	case wire.TypeDisconnect:
		return r.takeDisconnect(packet)
	}
	return wire.Errorf(wire.ProtocolError, "a packet of type %d is not expected here", packet.Type)
}

func (r *reader) takeDisconnect(packet wire.Packet) error {
	var disconnect wire.Disconnect
	if err := disconnect.Decode(packet, r.version); err != nil {
		return err
	}
	if asked := &disconnect.Properties; asked.Has(wire.SessionExpiry) {
		if !r.lasting && asked.SessionExpiry > 0 {
			return wire.Errorf(wire.ProtocolError, "a session that was to end with its connection cannot be given an expiry interval")
		}
		r.disconnection.Lifetime = new(interval(asked.SessionExpiry))
	}
	r.disconnection.Quietly = disconnect.Reason == wire.Success
	return errDisconnect
}

// takeAck ignores an acknowledgement that fits no message, as a client may send one twice.
func (r *reader) takeAck(packet wire.Packet) error {
	id, reason, err := wire.DecodeAck(packet, r.version)
	if err != nil {
		return err
	}
	b := r.batch
	if packet.Type == wire.TypePubrel {
		delete(r.unreleased, id)
		b.messages, b.ids = append(b.messages, broker.Publication{PacketID: id, Release: true}), append(b.ids, id)
		return nil
	}
	before, after := r.window.acknowledge(packet.Type, id, reason.Failed())
	if before.stage != after && before.stage != released {
		verdict := queue.Ack
		if reason.Failed() {
			verdict = queue.Discard
		}
		b.settlements = append(b.settlements, broker.Settlement{Tag: before.tag, Verdict: verdict})
	}
	switch {
	case after == finishing && before.stage != finishing:
		b.completed = append(b.completed, id)
	case packet.Type != wire.TypePubrec || reason.Failed():
	case after == released:
		b.releases = wire.AppendAck(b.releases, r.version, wire.TypePubrel, id, wire.Success, "")
	case after == unused:
		b.releases = wire.AppendAck(b.releases, r.version, wire.TypePubrel, id, wire.PacketIDNotFound, "")
	}
	return nil
}

func (r *reader) flush() error {
	r.flushAcks()
	return r.flushMessages()
}

func (r *reader) flushAcks() {
	b := r.batch
	if len(b.settlements)+len(b.completed)+len(b.releases) == 0 {
		return
	}
	var answer any
	if b.releases != nil {
		answer = &note{packets: b.releases, counted: r.conn.Take(r.notes) == nil}
	}
	r.session.Settle(b.settlements, b.completed, answer)
	if r.window.reopen(b.completed) {
		r.client.Post(&note{})
	}
	b.settlements, b.completed, b.releases = b.settlements[:0], b.completed[:0], nil
}

func (r *reader) answer(packets []byte) error {
	err := r.conn.Take(r.notes)
	if err == nil {
		r.session.Answer(&note{packets: packets, counted: true})
	}
	return err
}

// post is for a note that may overtake the answers which wait for the disk.
func (r *reader) post(n *note) error {
	err := r.conn.Take(r.notes)
	if n.counted = true; err == nil {
		r.client.Post(n)
	}
	return err
}
