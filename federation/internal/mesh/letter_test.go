package mesh

import (
	"reflect"
	"testing"
)

func TestALettersBytesAreFixed(t *testing.T) {
	l := letter{kind: questionLetter, id: 300, routine: true, topic: "t", to: "c", path: []string{"a", "b"}, body: []byte("?")}
	if got := string(l.encode()); got != "\x01\xac\x02\x01\x01t\x01c\x02\x01a\x01b?" {
		t.Errorf("got %q", got)
	}
}

func FuzzLetter(f *testing.F) {
	f.Add([]byte("\x01\xac\x02\x01\x01t\x01c\x02\x01a\x01b?"))
	f.Add([]byte("\x02\x01\x03\x00\x01c\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := decodeLetter(data)
		if err != nil {
			return
		}
		if again, err := decodeLetter(l.encode()); err != nil || len(l.path) == 0 || !reflect.DeepEqual(again, l) {
			t.Fatalf("%+v came back as %+v, %v", l, again, err)
		}
	})
}
