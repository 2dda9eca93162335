package predict

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
)

// end is one side of a link.
type end struct {
	text   Text
	fields Fields
}

// pass codes a record and a message, checks that they are read back, and returns the frame.
func pass(t *testing.T, from, to *end, record, message []byte) []byte {
	t.Helper()
	writer := NewWriter(nil)
	from.fields.Write(writer, record)
	from.text.Code(writer, message)
	frame := writer.Finish()
	reader, got := NewReader(frame), make([]byte, len(message))
	gotRecord, err := to.fields.Read(reader, nil, len(record))
	if to.text.Code(reader, got); err != nil || !bytes.Equal(gotRecord, record) || !bytes.Equal(got, message) {
		t.Fatalf("%x and %q came back as %x and %q (%v)", record, message, gotRecord, got, err)
	}
	return frame
}

// The digest holds the format: a site of another release must make exactly these bytes. The run goes round the window's counters.
func TestReadingsShrinkToTheSameBytesAsEver(t *testing.T) {
	const count, want = 700, "3a9e386861e9cb0a"
	var from, to end
	random, digest, plain, coded := rand.NewPCG(1, 2), sha256.New(), 0, 0
	for i := range uint64(count) {
		record := binary.AppendUvarint(binary.AppendUvarint([]byte("\x04edge\x05sales"), i), i*65536)
		message := fmt.Appendf(nil, `{"store":"shop-017","number":%d,"sku":"%06x","price":%d,"currency":"EUR","payment":%q,"refunded":false}`,
			i, random.Uint64()%(1<<24), random.Uint64()%10000, []string{"card", "cash", "voucher"}[random.Uint64()%3])
		frame := pass(t, &from, &to, record, message)
		digest.Write(frame)
		plain, coded = plain+len(record)+len(message), coded+len(frame)
	}
	if got := fmt.Sprintf("%x", digest.Sum(nil)[:8]); got != want || coded > plain/10 {
		t.Errorf("%d bytes became %d, with the digest %s", plain, coded, got)
	}
}

func TestNoiseHardlyGrows(t *testing.T) {
	var from, to end
	noise := make([]byte, 3*windowBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	if frame := pass(t, &from, &to, nil, noise); len(frame) > len(noise)*102/100 {
		t.Errorf("%d bytes became %d", len(noise), len(frame))
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte{}, []byte{})
	f.Add(bytes.Repeat([]byte{0xff}, 600), make([]byte, 900))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var from, to end
		pass(t, &from, &to, a, b)
		pass(t, &from, &to, b, a)
		pass(t, &from, &to, b, b)
	})
}

func FuzzReadAnything(f *testing.F) {
	f.Add([]byte{})
	f.Add(bytes.Repeat([]byte{0xff}, 20))
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 300
		var to end
		reader := NewReader(data)
		for range 3 {
			if record, _ := to.fields.Read(reader, nil, limit); len(record) > limit {
				t.Errorf("got %d bytes", len(record))
			}
			to.text.Code(reader, make([]byte, limit))
		}
	})
}
