package leanamqp

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
)

// script is a broker that says its piece whatever it is told.
type script struct {
	net.Conn
	says  io.Reader
	heard bytes.Buffer
}

func (s *script) Read(into []byte) (int, error)  { return s.says.Read(into) }
func (s *script) Write(data []byte) (int, error) { return s.heard.Write(data) }

// conversation takes on a consumer, and delivers the bodies with a heartbeat before each.
func conversation(bodies ...string) []byte {
	out := appendMethod(appendMethod(nil, 0, connectionStart, nil), 0, connectionTune, make([]byte, 8))
	for _, request := range []method{connectionOpen, channelOpen, basicQos, basicConsume} {
		out = appendMethod(out, workChannel, request+1, nil)
	}
	for i, body := range bodies {
		out = appendFrame(out, frameBeat, 0, nil)
		out = appendMethod(out, workChannel, basicDeliver, wire.AppendUint64([]byte(short("c")), uint64(i+1)))
		out = appendFrame(out, frameHeader, workChannel, wire.AppendUint64(make([]byte, 4), uint64(len(body))))
		for part := range slices.Chunk([]byte(body), 2) {
			out = appendFrame(out, frameBody, workChannel, part)
		}
	}
	return appendMethod(out, 0, connectionClose+1, nil)
}

func TestFinishLeavesTheLastMessageQueued(t *testing.T) {
	broker := &script{says: bytes.NewReader(conversation("first", "second", "unread"))}
	consumer, err := NewConsumer(broker, Login{}, "queue", 10, 10)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"first", "second"} {
		if body, err := consumer.Next(); string(body) != want {
			t.Fatalf("got %q and %v, want %q", body, err, want)
		}
	}
	broker.heard.Reset()
	ackFirst := appendMethod(nil, workChannel, basicAck, append(wire.AppendUint64(nil, 1), 1))
	if err := consumer.Finish(); err != nil || !bytes.HasPrefix(broker.heard.Bytes(), ackFirst) {
		t.Errorf("sent %q; %v", &broker.heard, err)
	}
}

func FuzzConsumer(f *testing.F) {
	f.Add(conversation("body"))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		consumer, err := NewConsumer(&script{says: bytes.NewReader(input)}, Login{}, "queue", 1, 1)
		for body := []byte(nil); err == nil; {
			if body, err = consumer.Next(); len(body) > len(input) {
				t.Fatalf("%d bytes came out of %d", len(body), len(input))
			}
		}
	})
}
