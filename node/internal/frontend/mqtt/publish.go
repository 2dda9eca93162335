package mqtt

import (
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
)

func (r *reader) takePublish(packet wire.Packet) error {
	p, b := &r.publish, r.batch
	if err := p.Decode(packet, r.version); err != nil {
		return err
	}
	if err := r.resolveAlias(p); err != nil {
		return err
	}
	var err error
	if p.Topic != r.topic || p.Topic == "" {
		r.topic = ""
		if r.exchange, r.key, err = r.server.address(p.Topic); err == nil {
			r.topic = p.Topic
		}
	}
	start := len(b.properties)
	if err == nil {
		b.properties, err = r.server.appendProperties(b.properties, p)
	}
	if err != nil {
		return r.refuse(p, refusalFor(err))
	}
	if err := r.countInFlight(p); err != nil {
		return err
	}
	incoming := broker.Publication{Message: message.Message{
		Exchange: r.exchange, Key: r.key, Persistent: p.QoS > 0, Retain: p.Retain, Properties: b.properties[start:], Body: p.Payload,
	}}
	if p.QoS == 2 {
		incoming.PacketID = p.ID
	}
	b.messages, b.ids = append(b.messages, incoming), append(b.ids, p.ID)
	return nil
}

func (r *reader) resolveAlias(p *wire.Publish) error {
	switch alias := p.Properties.TopicAlias; {
	case !p.Properties.Has(wire.TopicAlias):
	case alias == 0 || alias > maxAliases:
		return wire.Errorf(wire.TopicAliasInvalid, "a topic alias is from 1 to %d", maxAliases)
	case p.Topic != "":
		if r.aliasedTopics == nil {
			r.aliasedTopics = map[uint16]string{}
		}
		r.aliasedTopics[alias] = p.Topic[:min(len(p.Topic), maxTopicBytes+1)] // too long either way
	default:
		if p.Topic = r.aliasedTopics[alias]; p.Topic == "" {
			return wire.Errorf(wire.ProtocolError, "topic alias %d has not been given a topic on this connection", alias)
		}
	}
	return nil
}

// countInFlight holds a client to the Receive Maximum, which only MQTT 5 is told of.
func (r *reader) countInFlight(p *wire.Publish) error {
	if r.version != wire.V5 || p.QoS == 0 {
		return nil
	}
	if p.QoS == 1 {
		r.pendingPubacks.Add(1)
	} else {
		if r.unreleased == nil {
			r.unreleased = map[uint16]struct{}{}
		}
		r.unreleased[p.ID] = struct{}{}
	}
	if int(r.pendingPubacks.Load())+len(r.unreleased) > receiveMaximum {
		return wire.Errorf(wire.ReceiveMaximumExceeded, "more than %d messages are unacknowledged", receiveMaximum)
	}
	return nil
}

// refuse turns away a message that the broker has not seen. Without a packet that can say so, it ends the connection.
func (r *reader) refuse(p *wire.Publish, refusal *wire.Error) error {
	if r.version != wire.V5 || p.QoS == 0 || refusal.Reason == wire.ProtocolError {
		return refusal
	}
	if err := r.flush(); err != nil {
		return err
	}
	kind := wire.TypePuback
	if p.QoS == 2 {
		kind = wire.TypePubrec
	}
	return r.answer(wire.AppendAck(nil, r.version, kind, p.ID, refusal.Reason, r.problem(refusal)))
}

func (r *reader) flushMessages() (err error) {
	b := r.batch
	for next := 0; next < len(b.messages) && err == nil; {
		var done int
		done, err = r.send(b.messages[next:], b.ids[next:])
		if next += done; err != nil || b.messages[next-1].Outcome != broker.Rejected {
			break
		}
		// QoS 0 may be lost to a limit, which counts it. Any other refusal must reach the client.
		if refused, id := &b.messages[next-1], b.ids[next-1]; id == 0 && refused.Err != nil || id != 0 && r.version != wire.V5 {
			err = refusalOfMessage(refused)
		}
	}
	clear(b.messages)
	b.messages, b.ids, b.properties = b.messages[:0], b.ids[:0], b.properties[:0]
	return err
}

func refusalOfMessage(incoming *broker.Publication) *wire.Error {
	if refusal := refusalFor(incoming.Err); refusal != nil {
		return refusal
	}
	return &wire.Error{Reason: wire.QuotaExceeded, Text: "a queue, a backlog or the retained values have no room for the message"}
}

func (r *reader) send(messages []broker.Publication, ids []uint16) (done int, err error) {
	if err := r.conn.Take(r.notes); err != nil {
		return 0, err
	}
	reserved := true
	r.aheadReader.lend(&r.input)
	done, err = r.session.Channel.Publish(r.ctx, messages, broker.PublishOptions{StopAtRefusal: true, Answer: func(from, to int) any {
		answer := note{counted: reserved}
		for i := from; i < to; i++ {
			if ids[i] != 0 {
				r.acknowledge(&answer, &messages[i], ids[i], to-i)
			}
		}
		if len(answer.packets) == 0 {
			return nil
		}
		reserved = false
		return new(answer)
	}})
	if err != nil && messages[done].Outcome == broker.Rejected { // it has had its answer, and the caller decides whether to go on
		done, err = done+1, nil
	}
	if reserved {
		r.notes.Free()
	}
	r.readMeanwhile = r.aheadReader.reclaim(r.conn) || r.readMeanwhile
	return done, err
}

// acknowledge adds the answer to a message, which is one of so many left.
func (r *reader) acknowledge(answer *note, incoming *broker.Publication, id uint16, left int) {
	kind, reason, problem := wire.TypePubrec, wire.Success, ""
	switch {
	case incoming.Release:
		kind = wire.TypePubcomp
	case incoming.PacketID == 0:
		kind = wire.TypePuback
		if r.version == wire.V5 {
			answer.pubacks++
		}
	}
	switch {
	case incoming.Outcome == broker.Rejected && r.version != wire.V5:
		return
	case incoming.Outcome == broker.Rejected:
		refusal := refusalOfMessage(incoming)
		reason, problem = refusal.Reason, r.problem(refusal)
		delete(r.unreleased, incoming.PacketID)
	case incoming.Outcome == broker.Unrouted && incoming.Release:
		reason = wire.PacketIDNotFound
	case incoming.Outcome == broker.Unrouted:
		reason = wire.NoMatchingSubscribers
	}
	if answer.packets == nil {
		answer.packets = make([]byte, 0, 4*left)
	}
	answer.packets = wire.AppendAck(answer.packets, r.version, kind, id, reason, problem)
}
