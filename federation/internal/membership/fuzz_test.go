package membership

import (
	"bytes"
	"testing"
)

func FuzzEnvelope(f *testing.F) {
	f.Add(envelope{hopsLeft: 3, destination: "hub"}.bytes())
	f.Add([]byte{255, 255, 'a'})
	f.Fuzz(func(t *testing.T, data []byte) {
		if read, err := readEnvelope(bytes.NewReader(data)); err == nil && (read.hopsLeft >= maxHops || !bytes.HasPrefix(data[1:], read.bytes()[1:])) {
			t.Errorf("read %+v", read)
		}
	})
}
