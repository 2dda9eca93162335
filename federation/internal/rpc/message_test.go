package rpc

import (
	"reflect"
	"testing"
)

func TestAMessagesBytesAreFixed(t *testing.T) {
	msg := message{kind: kindRequest, id: 300, routine: true, topic: "t", to: "c", path: []string{"a", "b"}, body: []byte("?")}
	if got := string(msg.encode()); got != "\x01\xac\x02\x01\x01t\x01c\x02\x01a\x01b?" {
		t.Errorf("got %q", got)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte("\x01\xac\x02\x01\x01t\x01c\x02\x01a\x01b?"))
	f.Add([]byte("\x02\x01\x03\x00\x01c\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		msg, err := decodeMessage(data)
		if err != nil {
			return
		}
		if again, err := decodeMessage(msg.encode()); err != nil || len(msg.path) == 0 || !reflect.DeepEqual(again, msg) {
			t.Fatalf("%+v came back as %+v, %v", msg, again, err)
		}
	})
}
