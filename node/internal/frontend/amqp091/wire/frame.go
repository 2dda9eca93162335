// Package wire encodes and decodes AMQP 0-9-1 frames and methods, with
// RabbitMQ's extensions. It works on byte slices and keeps no state.
package wire

import "encoding/binary"

// ProtocolHeader is what a client sends first.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// The types of frame.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	// FrameOverheadBytes is the size of a frame with no payload.
	FrameOverheadBytes = frameStartBytes + 1
	// MinFrameBytes is the lowest frame size limit that peers may agree on.
	MinFrameBytes = 4096

	frameStartBytes    = 7
	frameEnd           = 0xCE
	contentHeaderBytes = 12
	classBasic         = 60
)

// Frame is one frame. Its payload points into the bytes it was cut from.
type Frame struct {
	Type    byte
	Channel uint16
	Payload []byte
}

// CutFrame returns the frame at the start of src and its size on the wire,
// which is 0 while src holds only a part of it. A frame with more than maxBytes
// of payload is refused as soon as its length is known. (The limit is meant to
// cover the whole frame, but some clients leave the overhead out.)
func CutFrame(src []byte, maxBytes int) (frame Frame, size int, err error) {
	if len(src) < frameStartBytes {
		return frame, 0, nil
	}
	frame.Type, frame.Channel = src[0], binary.BigEndian.Uint16(src[1:])
	if frame.Type != FrameHeartbeat && (frame.Type < FrameMethod || frame.Type > FrameBody) {
		return frame, 0, Errorf(FrameError, "unknown frame type %d", frame.Type)
	}
	length := binary.BigEndian.Uint32(src[3:])
	if int64(length) > int64(maxBytes) {
		return frame, 0, Errorf(FrameError, "a frame of %d bytes is larger than the agreed frame_max of %d", length, maxBytes)
	}
	end := frameStartBytes + int(length)
	if end >= len(src) {
		return frame, 0, nil
	}
	if src[end] != frameEnd {
		return frame, 0, Errorf(FrameError, "a frame ends with 0x%02X instead of 0x%02X", src[end], frameEnd)
	}
	frame.Payload = src[frameStartBytes:end:end]
	return frame, end + 1, nil
}

// AppendFrame appends a frame with the given payload.
func AppendFrame(dst []byte, frameType byte, channel uint16, payload []byte) []byte {
	return endFrame(append(startFrame(dst, frameType, channel), payload...), len(dst))
}

func startFrame(dst []byte, frameType byte, channel uint16) []byte {
	return append(dst, frameType, byte(channel>>8), byte(channel), 0, 0, 0, 0)
}

// endFrame completes the frame that starts at dst[start].
func endFrame(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start+3:], uint32(len(dst)-start-frameStartBytes))
	return append(dst, frameEnd)
}
