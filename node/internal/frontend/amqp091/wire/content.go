package wire

import (
	"encoding/binary"

	"github.com/ferrymq/ferry/node/internal/props"
)

// This file holds the frames that every message costs. They are coded without
// the Method interface so that they allocate nothing.

// PublishView is a basic.publish whose names point into its frame.
type PublishView struct {
	Exchange, Key        []byte
	Mandatory, Immediate bool
}

// ParsePublish decodes the arguments of basic.publish.
func ParsePublish(arguments []byte) (publish PublishView, err error) {
	c := codec{data: arguments, decoding: true}
	c.take(2)
	publish.Exchange = c.take(int(c.fixed(1)))
	publish.Key = c.take(int(c.fixed(1)))
	c.bits(&publish.Mandatory, &publish.Immediate)
	return publish, c.finish(IDBasicPublish)
}

// ParseAck decodes the arguments of basic.ack.
func ParseAck(arguments []byte) (ack BasicAck, err error) {
	c := codec{data: arguments, decoding: true}
	ack.fields(&c)
	return ack, c.finish(IDBasicAck)
}

// ParseContentHeader decodes the payload of a header frame. The properties are
// not checked, and point into payload.
func ParseContentHeader(payload []byte) (bodyBytes uint64, properties []byte, err error) {
	if len(payload) < contentHeaderBytes {
		return 0, nil, Errorf(FrameError, "a content header of %d bytes is too short", len(payload))
	}
	if class := binary.BigEndian.Uint16(payload); class != classBasic {
		return 0, nil, Errorf(UnexpectedFrame, "expected a content header for class %d, got one for class %d", classBasic, class)
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[contentHeaderBytes:], nil
}

// AppendDeliver appends a basic.deliver frame.
func AppendDeliver(dst []byte, channel uint16, deliver *BasicDeliver) []byte {
	c := codec{data: startMethod(dst, channel, IDBasicDeliver)}
	deliver.fields(&c)
	return endFrame(c.data, len(dst))
}

// AppendContentHeader appends a header frame. The encoded table fields in
// extraHeaders, if any, are added to the message's own headers.
func AppendContentHeader(dst []byte, channel uint16, bodyBytes int, properties, extraHeaders []byte) []byte {
	out := append(startFrame(dst, FrameHeader, channel), 0, classBasic, 0, 0)
	out = binary.BigEndian.AppendUint64(out, uint64(bodyBytes))
	return endFrame(props.AppendWithHeaders(out, properties, extraHeaders), len(dst))
}

// AppendBodyFrame appends as much of body as fits in one frame of at most
// maxBytes, and returns what is left.
func AppendBodyFrame(dst []byte, channel uint16, body []byte, maxBytes int) (out, rest []byte) {
	size := min(len(body), maxBytes-FrameOverheadBytes)
	return AppendFrame(dst, FrameBody, channel, body[:size]), body[size:]
}
