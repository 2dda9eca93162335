package wire

import "math"

// DefaultPriority is that of a message that names none.
const DefaultPriority = 4

// Header is a message's header section.
type Header struct {
	Durable       bool
	Priority      uint8
	Expires       bool
	TTLMillis     uint32
	FirstAcquirer bool
	DeliveryCount uint32
}

// Append appends the section.
func (h *Header) Append(dst []byte) []byte {
	b := BeginList(dst, HeaderSection)
	if b.Bool(h.Durable); h.Priority == DefaultPriority {
		b.Null()
	} else {
		b.Ubyte(h.Priority)
	}
	if h.Expires {
		b.Uint(h.TTLMillis)
	} else {
		b.Null()
	}
	if b.Flag(h.FirstAcquirer); h.DeliveryCount > 0 {
		b.Uint(h.DeliveryCount)
	}
	return b.End()
}

// The fields of the properties section.
const (
	MessageID = iota
	UserID
	To
	Subject
	ReplyTo
	CorrelationID
	ContentType
	ContentEncoding
	AbsoluteExpiryTime
	CreationTime
	GroupID
	GroupSequence
	ReplyToGroupID
	propertyCount
)

// Properties is the fields of a properties section.
type Properties [propertyCount]Value

// Append appends the section.
func (p *Properties) Append(dst []byte) []byte {
	b := BeginList(dst, PropertiesSection)
	for _, field := range p {
		b.Value(field)
	}
	return b.End()
}

// Section is one section of a message. Raw is all of its bytes, and is nil if the message has no such section.
type Section struct {
	Raw   []byte
	Value Value
}

// Message is a message, cut into its sections. Delivery annotations are for one hop only, and are left out.
type Message struct {
	Header                                       Header
	Annotations, Properties, Application, Footer Section
	// Body's Raw covers all the sections of the body, and its Value is that of the last.
	Body         Section
	BodyKind     Descriptor
	BodySections int
}

// Parse checks every value in a message, and the order of its sections. Some clients send no body, which is allowed here.
func (m *Message) Parse(payload []byte) error {
	*m = Message{Header: Header{Priority: DefaultPriority}}
	for last := Unknown; len(payload) > 0; {
		described, rest, err := Cut(payload)
		if err != nil {
			return err
		}
		kind, value := described.Describe()
		switch repeats := kind == last && (kind == DataSection || kind == SequenceSection); {
		case kind < HeaderSection || kind > FooterSection:
			return Errorf(DecodeError, "a message holds a value that is not a section")
		case !repeats && (kind <= last || last >= DataSection && kind < FooterSection):
			return Errorf(DecodeError, "a message has section %#x after section %#x", kind, last)
		}
		if err := m.take(kind, Section{payload[:len(payload)-len(rest)], value}); err != nil {
			return err
		}
		last, payload = kind, rest
	}
	return nil
}

func (m *Message) take(kind Descriptor, s Section) error {
	wanted := byte(Map8)
	switch kind {
	case HeaderSection:
		f := NewFields(kind, s.Value)
		m.Header.Durable, m.Header.Priority = f.Bool(), uint8(f.Up(math.MaxUint8, DefaultPriority))
		m.Header.TTLMillis, m.Header.Expires = f.OptionalUint()
		m.Header.FirstAcquirer, m.Header.DeliveryCount = f.Bool(), f.Uint(0)
		return f.Err()
	case MessageAnnotations:
		m.Annotations = s
	case PropertiesSection:
		m.Properties, wanted = s, List8
	case ApplicationProperties:
		m.Application = s
	case FooterSection:
		m.Footer = s
	case DataSection, SequenceSection, ValueSection:
		if m.BodySections++; m.BodySections > 1 {
			s.Raw = m.Body.Raw[:len(m.Body.Raw)+len(s.Raw)] // they are next to each other
		}
		m.Body, m.BodyKind, wanted = s, kind, List8
		if kind == DataSection {
			wanted = Binary8
		}
	}
	if kind != ValueSection && !s.Value.Is(wanted) && !s.Value.IsNull() {
		return Errorf(DecodeError, "section %#x of a message holds a value of the wrong type", kind)
	}
	return s.Value.Check()
}

// Fields reads the properties section.
func (m *Message) Fields() (p Properties) {
	at := 0
	for field := range m.Properties.Value.Items() {
		if at == len(p) {
			break
		}
		p[at] = field
		at++
	}
	return p
}
