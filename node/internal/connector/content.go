package connector

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/message"
)

const (
	frameStartBytes = 7 // the type, the channel and the length
	lengthBytes     = 4
)

// contentReader moves the properties of each incoming message to the front of its body, where the
// client library does not look. The library ends the whole connection at properties that it cannot
// decode, such as a long array or a header frame past frame_max, so one such message could be neither
// taken nor parked. splitContent takes the two parts apart again.
type contentReader struct {
	source    *bufio.Reader
	rewritten bytes.Buffer
	passBytes int64 // what is left of a frame that goes through unchanged
}

func newContentReader(source io.Reader) *contentReader {
	return &contentReader{source: bufio.NewReader(source)}
}

func (r *contentReader) Read(into []byte) (int, error) {
	if r.rewritten.Len() == 0 && r.passBytes == 0 {
		if err := r.startFrame(); err != nil {
			return 0, err
		}
	}
	if r.rewritten.Len() > 0 {
		return r.rewritten.Read(into)
	}
	n, err := r.source.Read(into[:min(int64(len(into)), r.passBytes)])
	r.passBytes -= int64(n)
	return n, err
}

func (r *contentReader) startFrame() error {
	start, err := r.source.Peek(frameStartBytes)
	if err != nil {
		return err
	}
	frameBytes := int64(binary.BigEndian.Uint32(start[3:])) + wire.FrameOverheadBytes
	if start[0] != wire.FrameHeader {
		r.passBytes = frameBytes
		return nil
	}
	if frameBytes > message.MaxBodyBytes {
		return fmt.Errorf("a message has %d bytes of properties", frameBytes)
	}
	// The buffer grows with what arrives, and not with what the length claims.
	var whole bytes.Buffer
	if _, err := io.CopyN(&whole, r.source, frameBytes); err != nil {
		return err
	}
	frame, _, err := wire.CutFrame(whole.Bytes(), message.MaxBodyBytes)
	if err != nil {
		return err
	}
	bodyBytes, properties, err := wire.ParseContentHeader(frame.Payload)
	if err != nil {
		return err
	}
	if bodyBytes > 1<<30 {
		return fmt.Errorf("a message has a body of %d bytes", bodyBytes)
	}
	front := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(properties))), properties)
	frames := wire.AppendContentHeader(nil, frame.Channel, len(front)+int(bodyBytes), []byte{0, 0}, nil)
	for len(front) > 0 {
		frames, front = wire.AppendBodyFrame(frames, frame.Channel, front, wire.MinFrameBytes)
	}
	r.rewritten = *bytes.NewBuffer(frames)
	return nil
}

// splitContent takes what the library gives as a body, and returns the message's encoded properties and its real body.
func splitContent(content []byte) (properties, body []byte, err error) {
	if len(content) < lengthBytes || uint64(binary.BigEndian.Uint32(content)) > uint64(len(content)-lengthBytes) {
		return nil, nil, errors.New("it sent a message whose frames are out of order")
	}
	end := lengthBytes + int(binary.BigEndian.Uint32(content))
	return content[lengthBytes:end:end], content[end:], nil
}
