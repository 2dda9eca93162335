package connector

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// FuzzContentReader checks that any properties and body come out as they went in, and that any bytes at all are safe to read.
func FuzzContentReader(f *testing.F) {
	f.Add([]byte{0, 0}, []byte("body"))
	f.Add(bytes.Repeat([]byte{0xCE}, 3*wire.MinFrameBytes), []byte{})
	f.Add([]byte{wire.FrameHeader, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF}, []byte{0, 0, 0, 9})
	f.Fuzz(func(t *testing.T, properties, body []byte) {
		_, _ = io.Copy(io.Discard, newContentReader(bytes.NewReader(properties)))
		_, _, _ = splitContent(body)

		sent := wire.AppendContentHeader(nil, 1, len(body), properties, nil)
		for rest := body; len(rest) > 0; {
			sent, rest = wire.AppendBodyFrame(sent, 1, rest, wire.MinFrameBytes)
		}
		read, err := io.ReadAll(newContentReader(iotest.OneByteReader(bytes.NewReader(sent))))
		if err != nil {
			t.Fatal(err)
		}
		var content []byte
		var announced uint64
		for len(read) > 0 {
			frame, size, err := wire.CutFrame(read, wire.MinFrameBytes-wire.FrameOverheadBytes)
			if err != nil || size == 0 {
				t.Fatalf("a frame is cut short or too long: %v", err)
			}
			if read = read[size:]; frame.Type == wire.FrameBody {
				content = append(content, frame.Payload...)
			} else {
				announced, _, _ = wire.ParseContentHeader(frame.Payload)
			}
		}
		gotProperties, gotBody, err := splitContent(content)
		if err != nil || announced != uint64(len(content)) || !bytes.Equal(gotProperties, properties) || !bytes.Equal(gotBody, body) {
			t.Errorf("got %x and %x, announced as %d bytes: %v", gotProperties, gotBody, announced, err)
		}
	})
}
