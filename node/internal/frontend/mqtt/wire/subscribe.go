package wire

import "encoding/binary"

// MaxFilters bounds the topic filters in one packet.
const MaxFilters = 10_000

// Options is the byte of subscription options.
type Options byte

// The options that are flags.
const (
	NoLocal           Options = 0x04
	RetainAsPublished Options = 0x08
)

// The values of RetainHandling.
const (
	RetainedAlways = iota
	RetainedIfNew
	RetainedNever
)

// QoS is the highest at which the client wants messages.
func (o Options) QoS() byte { return byte(o & 3) }

// WithQoS gives the options with another QoS.
func (o Options) WithQoS(qos byte) Options { return o&^3 | Options(qos) }

// RetainHandling says when subscribing sends the retained messages.
func (o Options) RetainHandling() int { return int(o >> 4 & 3) }

// Filter is one request in a SUBSCRIBE or UNSUBSCRIBE.
type Filter struct {
	Text    string
	Options Options
}

// Subscribe is a SUBSCRIBE or an UNSUBSCRIBE.
type Subscribe struct {
	ID         uint16
	Identifier int // of the subscriptions, or 0
	Filters    []Filter
}

// Decode reads a SUBSCRIBE or an UNSUBSCRIBE.
func (s *Subscribe) Decode(packet Packet, version Version) error {
	d := decoder{rest: packet.Body}
	allowed, reserved := inSubscribe, Options(0xC0)
	if packet.Type == TypeUnsubscribe {
		allowed = inAny
	}
	if version != V5 {
		reserved = 0xFC
	}
	var properties Properties
	s.ID = d.packetID()
	if d.properties(version, allowed, &properties); properties.Has(SubscriptionID) {
		s.Identifier = properties.SubscriptionIDs[0]
	}
	if len(d.rest) == 0 {
		d.fail(ProtocolError, "the packet has no topic filter")
	}
	for len(d.rest) > 0 {
		filter := Filter{Text: d.text()}
		if packet.Type == TypeSubscribe {
			filter.Options = Options(d.byte())
		}
		switch o := filter.Options; {
		case o&reserved != 0:
			d.fail(MalformedPacket, "the subscription options 0x%02X set a reserved bit", byte(o))
		case o.QoS() == 3 || o.RetainHandling() == 3:
			d.fail(ProtocolError, "the subscription options 0x%02X are not valid", byte(o))
		case len(s.Filters) == MaxFilters:
			d.fail(QuotaExceeded, "a packet holds at most %d topic filters", MaxFilters)
		}
		s.Filters = append(s.Filters, filter)
	}
	return d.err
}

// AppendSuback appends a SUBACK or an UNSUBACK, with as much of the reasons as the version can say.
func AppendSuback(dst []byte, version Version, kind Type, id uint16, reasons []Reason, text string) []byte {
	at := len(dst) + 1
	dst = binary.BigEndian.AppendUint16(append(dst, byte(kind)<<4, 0), id)
	dst = (&Properties{ReasonString: text}).append(dst, version)
	for _, reason := range reasons {
		if version == V5 {
			dst = append(dst, byte(reason))
		} else if kind == TypeSuback {
			dst = append(dst, byte(min(reason, Unspecified)))
		}
	}
	return fillLength(dst, at, 0)
}
