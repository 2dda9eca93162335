package mesh

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

func TestHello(t *testing.T) {
	frame := func(text string) []byte { return appendFrame(nil, helloFrame, []byte(text)) }
	for name, test := range map[string]struct {
		wire    []byte
		refusal string
	}{
		"a later release":  {wire: frame(`{"oldest_protocol":1,"newest_protocol":9,"boot":7,"added":[1]}`)},
		"no common ground": {frame(`{"oldest_protocol":8,"newest_protocol":9}`), "upgrade the older"},
		"not JSON":         {frame(`hello`), "read the handshake"},
		"out of turn":      {appendFrame(nil, recordFrame, nil), "began with"},
		"too large":        {binary.AppendUvarint([]byte{helloFrame}, 1<<40), "over the limit"},
		"cut short":        {frame(`{"boot":7}`)[:5], "EOF"},
	} {
		got, err := readHello(bufio.NewReader(bytes.NewReader(test.wire)))
		if test.refusal == "" && (err != nil || got.Boot != 7) || test.refusal != "" && (err == nil || !strings.Contains(err.Error(), test.refusal)) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(appendJSONFrame(nil, helloFrame, hello{OldestProtocol: 1, NewestProtocol: 1}))
	f.Add([]byte{versionFrame, 0xff, 0xff, 0xff, 0x07})
	f.Fuzz(func(t *testing.T, wire []byte) {
		if _, body, err := readFrame(bufio.NewReader(bytes.NewReader(wire))); err == nil && !bytes.Contains(wire, body) {
			t.Errorf("read %q out of %q", body, wire)
		}
	})
}
