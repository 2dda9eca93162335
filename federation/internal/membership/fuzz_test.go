package membership

import (
	"bytes"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store/varint"
)

func FuzzEnvelope(f *testing.F) {
	f.Add(envelope("hub"))
	f.Add([]byte{255, 255, 'a'})
	f.Fuzz(func(t *testing.T, data []byte) {
		if name, err := readEnvelope(bytes.NewReader(data)); err == nil && !bytes.HasPrefix(data[1:], envelope(name)[1:]) {
			t.Errorf("read %q", name)
		}
	})
}

// FuzzExchange covers records too, since a message may hold them.
func FuzzExchange(f *testing.F) {
	n := newNetwork(f, "a", "b")
	b := n.records("b")
	b.Publish("b:1", "amqp://:5672", time.Time{})
	signed := b.Encoded([]ID{addressID("b")})[0]
	f.Add(varint.AppendBytes([]byte{recordsMessage}, signed))
	f.Add(b.appendSummary([]byte{summaryMessage}))
	f.Add(b.appendInventory([]byte{inventoryMessage}, []uint64{1, 2}))
	f.Fuzz(func(t *testing.T, message []byte) {
		a := n.records("a")
		a.Publish("", "", time.Time{})
		e := NewExchange(a)
		_ = e.Receive(message, true)
		e.Due(Unlimited, true)
		if r := a.byID[addressID("b")]; r != nil && !bytes.Equal(r.encoded, signed) {
			t.Errorf("took a record that b never signed: %+v", r)
		}
	})
}
