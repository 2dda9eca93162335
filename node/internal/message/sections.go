package message

import "github.com/ferrymq/ferry/node/internal/props"

// A message from an AMQP 1.0 client is stored in translation, like any other, so that selectors and every protocol can read it.
// What the translation would lose travels with it in a header, which only other 1.0 clients get back. It is a header so that
// a site which knows nothing of it still passes the message on. Whatever changes the sender's headers or properties must
// remove that header, or 1.0 clients would get the old ones. The reply address, the expiry and the body may change freely.

const (
	// HeaderSections holds the original sections. It means that only if the message's HasSections is set, which no header can do.
	HeaderSections = "x-amqp-1.0-sections"
	// HeaderGroup is the group of a message with sections. Every queue gives a group's messages to one consumer.
	HeaderGroup = "JMSXGroupID"
)

// Grouped reports whether the message belongs to a group whatever its queue.
func (m *Message) Grouped() bool { return m.HasSections && props.HasHeader(m.Properties, HeaderGroup) }

// cutSections moves the sections out of the headers, for a consumer.
func (m *Message) cutSections() {
	if m.HasSections {
		m.Properties, m.Sections = props.CutHeader(m.Properties, HeaderSections)
		m.HasSections = false
	}
}

// storedProperties undoes cutSections, for a message that is stored again.
func (m *Message) storedProperties() []byte {
	if m.Sections == nil {
		return m.Properties
	}
	return props.AppendWithHeaders(nil, m.Properties, props.AppendFields(nil, props.Table{{Name: HeaderSections, Value: m.Sections}}))
}
