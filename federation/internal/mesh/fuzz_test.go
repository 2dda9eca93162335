package mesh

import (
	"bufio"
	"bytes"
	"encoding/json"
	"testing"
)

// FuzzHello covers announcements too, since a hello holds one.
func FuzzHello(f *testing.F) {
	f.Add([]byte(`{"oldest_protocol":1,"newest_protocol":1,"boot":7,"version":{"number":2,"hash":"ab"},"lost":[{"number":2}],"moved":{"a":"b:1"}}`))
	f.Add([]byte(`{"oldest_protocol":1,"newest_protocol":1,"version":{"hash":"\u001b[2J"}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		read, err := readHello(bufio.NewReader(bytes.NewReader(appendFrame(nil, helloFrame, body))))
		if err != nil {
			return
		}
		if hash, _ := json.Marshal(read.Version.Hash); len(hash) > maxHashDigits+2 || bytes.Contains(hash, []byte(`\`)) {
			t.Errorf("took the hash %s", hash)
		}
		if _, err := readHello(bufio.NewReader(bytes.NewReader(appendJSONFrame(nil, helloFrame, read)))); err != nil {
			t.Errorf("%+v cannot be passed on: %v", read, err)
		}
	})
}
