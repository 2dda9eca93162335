package wire

import "encoding/binary"

// Publish is an application message.
type Publish struct {
	Topic      string
	ID         uint16 // 0 at QoS 0
	QoS        byte
	Dup        bool
	Retain     bool
	Properties Properties
	Payload    []byte
}

// Decode reads a PUBLISH. It keeps p's topic if that is unchanged, so a run of like messages allocates nothing.
func (p *Publish) Decode(packet Packet, version Version) error {
	*p = Publish{Topic: p.Topic, QoS: packet.Flags >> 1 & 3, Dup: packet.Flags&8 != 0, Retain: packet.Flags&1 != 0}
	d := decoder{rest: packet.Body}
	if p.QoS == 3 || p.QoS == 0 && p.Dup {
		d.fail(MalformedPacket, "the publish flags 0x%X are not valid", packet.Flags)
	}
	if topic := d.textBytes(); p.Topic != string(topic) {
		p.Topic = string(topic)
	}
	if p.QoS > 0 {
		p.ID = d.packetID()
	}
	d.properties(version, inPublish, &p.Properties)
	if p.Properties.Has(SubscriptionID) {
		d.fail(ProtocolError, "a client's PUBLISH cannot have a subscription identifier")
	}
	p.Payload = d.rest
	return d.err
}

// AppendHeader appends all of the packet but its payload, and reports whether the whole is within maxBytes.
func (p *Publish) AppendHeader(dst []byte, version Version, maxBytes int) (out []byte, fits bool) {
	start := len(dst)
	dst = appendField(append(dst, byte(TypePublish)<<4|bit(p.Dup)<<3|p.QoS<<1|bit(p.Retain), 0), p.Topic)
	if p.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, p.ID)
	}
	dst = fillLength(p.Properties.append(dst, version), start+1, len(p.Payload))
	if len(dst)-start+len(p.Payload) > min(maxBytes, maxVarint) {
		return dst[:start], false
	}
	return dst, true
}

// DecodeAck reads a PUBACK, PUBREC, PUBREL or PUBCOMP.
func DecodeAck(packet Packet, version Version) (id uint16, reason Reason, err error) {
	d := decoder{rest: packet.Body}
	var ignored Properties
	id, reason = d.packetID(), d.outcome(version, inAck, &ignored)
	return id, reason, d.end()
}

// AppendAck appends a PUBACK, PUBREC, PUBREL or PUBCOMP. Only MQTT 5 carries the reason and the text.
func AppendAck(dst []byte, version Version, kind Type, id uint16, reason Reason, text string) []byte {
	at := len(dst) + 1
	dst = binary.BigEndian.AppendUint16(append(dst, byte(kind)<<4|fixedFlags(kind), 2), id)
	if version != V5 || reason == Success {
		return dst
	}
	return fillLength((&Properties{ReasonString: text}).append(append(dst, byte(reason)), version), at, 0)
}
