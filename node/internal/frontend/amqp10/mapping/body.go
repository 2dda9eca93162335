package mapping

import (
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

// bodyForm is how to make a stored body into the sections that it came in. Data, a string and bytes are stored bare, for other protocols.
type bodyForm struct {
	kind wire.Descriptor
	code byte // of the value that held it, or keptSections
	// parts has a code and a size for each of several data sections, which were joined.
	parts []byte
}

const (
	keptSections = 0
	partBytes    = 5
	maxParts     = 4096
)

func plainForm() bodyForm { return bodyForm{kind: wire.DataSection, code: wire.Binary8} }

func (f bodyForm) isPlain() bool {
	return f.kind == wire.DataSection && f.code != keptSections && f.parts == nil
}

func unwrap(m *wire.Message) (body []byte, form bodyForm) {
	value := m.Body.Value
	if m.BodySections == 1 && (value.Is(wire.Binary8) || value.Is(wire.String8)) {
		return value.Data, bodyForm{kind: m.BodyKind, code: value.Code}
	}
	kept := bodyForm{kind: m.BodyKind, code: keptSections}
	if m.BodyKind != wire.DataSection || m.BodySections > maxParts {
		return m.Body.Raw, kept
	}
	body, form = make([]byte, 0, len(m.Body.Raw)), plainForm()
	for rest := m.Body.Raw; len(rest) > 0; {
		value, rest, _ = wire.Cut(rest) // Parse has been through it
		if _, value = value.Describe(); value.IsNull() {
			return m.Body.Raw, kept
		}
		body, form.parts = append(body, value.Data...), be.AppendUint32(append(form.parts, value.Code), uint32(len(value.Data)))
	}
	return body, form
}

// wrap finishes a message whose earlier sections are in dst. A body that no longer fits its form, because it was changed on the way, is sent as data.
func (f bodyForm) wrap(dst, body, footer []byte) Encoded {
	if joined, ok := appendParts(dst, f.parts, body); ok {
		return Encoded{joined, footer}
	}
	switch value := (wire.Value{Code: f.code}); {
	case f.code == keptSections && isBodySections(body):
		return Encoded{dst, body, footer}
	case f.kind == wire.ValueSection && value.Is(wire.String8) && utf8.Valid(body):
	case (f.kind == wire.ValueSection || f.kind == wire.DataSection) && value.Is(wire.Binary8):
	default:
		f = plainForm()
	}
	return Encoded{wire.AppendSize(wire.AppendDescriptor(dst, f.kind), f.code, len(body)), body, footer}
}

func appendParts(dst, parts, body []byte) (extended []byte, ok bool) {
	for ; len(parts) >= partBytes; parts, ok = parts[partBytes:], true {
		part, size := wire.Value{Code: parts[0]}, uint64(be.Uint32(parts[1:]))
		if !part.Is(wire.Binary8) || size > uint64(len(body)) {
			return nil, false
		}
		part.Data, body = body[:size], body[size:]
		dst = part.Append(wire.AppendDescriptor(dst, wire.DataSection))
	}
	return dst, ok && len(body) == 0
}

func isBodySections(body []byte) bool {
	var m wire.Message
	return m.Parse(body) == nil && len(m.Body.Raw) == len(body)
}
