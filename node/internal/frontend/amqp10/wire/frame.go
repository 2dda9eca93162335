package wire

// The protocol headers. A client sends one, and the server answers with the one that it will speak.
const (
	ProtocolHeader = "AMQP\x00\x01\x00\x00"
	SASLHeader     = "AMQP\x03\x01\x00\x00"
)

// The types of frame.
const (
	FrameAMQP = 0
	FrameSASL = 1
)

const (
	// FrameHeaderBytes is the size of a frame with no body, which is a heartbeat.
	FrameHeaderBytes = 8
	// MinFrameBytes is the size of frame that every peer must take.
	MinFrameBytes = 512
)

// Frame is a frame whose performative has been found. A heartbeat's is Unknown.
type Frame struct {
	Type         byte
	Channel      uint16
	Performative Descriptor
	Fields       Fields
	Payload      []byte
}

// CutFrame reads the frame at the start of src, and gives its size. That is 0 if some of it has yet to come.
func CutFrame(src []byte, maxBytes int, frame *Frame) (size int, err error) {
	if len(src) < FrameHeaderBytes {
		return 0, nil
	}
	announced, offset := be.Uint32(src), 4*uint32(src[4])
	switch {
	case announced > uint32(maxBytes):
		return 0, Errorf(FramingError, "a frame has %d bytes, and the limit is %d", announced, maxBytes)
	case offset < FrameHeaderBytes || offset > announced:
		return 0, Errorf(FramingError, "a frame of %d bytes says that its body starts at byte %d", announced, offset)
	case len(src) < int(announced):
		return 0, nil
	}
	*frame = Frame{Type: src[5], Channel: be.Uint16(src[6:])}
	if offset == announced {
		return int(announced), nil
	}
	performative, payload, err := Cut(src[offset:announced])
	if err != nil {
		return 0, err
	}
	descriptor, list := performative.Describe()
	switch descriptor {
	case Unknown:
		return 0, Errorf(DecodeError, "a frame does not start with a performative")
	case TransferType, DispositionType, FlowType: // nothing of these is kept or echoed unread
	default:
		err = performative.Check()
	}
	frame.Performative, frame.Fields, frame.Payload = descriptor, NewFields(descriptor, list), payload
	if frame.Fields.Fail(err); frame.Fields.err != nil {
		return 0, frame.Fields.err
	}
	return int(announced), nil
}

// FrameBuilder appends a frame, whose fields are added to the Builder.
type FrameBuilder struct {
	Builder
	frameAt int
}

// BeginFrame starts a frame.
func BeginFrame(dst []byte, channel uint16, performative Descriptor) FrameBuilder {
	frameType := byte(FrameAMQP)
	if performative >= SASLMechanisms {
		frameType = FrameSASL
	}
	return FrameBuilder{BeginList(append(dst, 0, 0, 0, 0, 2, frameType, byte(channel>>8), byte(channel)), performative), len(dst)}
}

// EndFrame returns the buffer. The caller must then append a payload of the given size.
func (b *FrameBuilder) EndFrame(payloadBytes int) []byte {
	out := b.End()
	be.PutUint32(out[b.frameAt:], uint32(len(out)-b.frameAt+payloadBytes))
	return out
}

// Heartbeat is a frame with no body.
const Heartbeat = "\x00\x00\x00\x08\x02\x00\x00\x00"
