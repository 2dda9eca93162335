package message

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
)

func withHeaders(headers ...props.Field) *Parsed {
	return &Parsed{Message: Message{Persistent: true, Properties: (&props.Properties{Headers: headers}).Append(nil)}}
}

func TestInstructionsAreReadAndHiddenFromConsumers(t *testing.T) {
	t.Parallel()
	p := withHeaders(
		props.Field{Name: HeaderCC, Value: []any{"seen"}}, props.Field{Name: HeaderBCC, Value: []any{"blind", int32(1)}},
		props.Field{Name: HeaderDelay, Value: "1500"}, props.Field{Name: HeaderDurability, Value: "transient"},
		props.Field{Name: "x-ferry-origin", Value: "forged"}, props.Field{Name: "own", Value: "kept"},
	)
	if err := p.Parse(); err != nil || !slices.Equal(p.MoreKeys, []string{"seen", "blind"}) || p.OwnDelay != 1500*time.Millisecond || p.Message.Persistent {
		t.Fatalf("parsed %+v: %v", p.Instructions, err)
	}
	p.DropStamps()
	p.Message.DropInstructions()
	var names []string
	for _, header := range p.Properties().Headers {
		names = append(names, header.Name)
	}
	if !slices.Equal(names, []string{HeaderCC, "own"}) {
		t.Errorf("a consumer sees %v", names)
	}
}

func TestBadInstructionIsRefusedByName(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]any{
		HeaderCC: "no list", HeaderDelay: int32(-1), HeaderDurability: "firm", HeaderRetain: "yes", HeaderDedupeID: "",
		HeaderProducer: "with no sequence", HeaderSequence: int32(1),
	} {
		if err := withHeaders(props.Field{Name: name, Value: value}).Parse(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s = %v: %v", name, value, err)
		}
	}
}

func FuzzStoredMessage(f *testing.F) {
	whole := withHeaders(props.Field{Name: HeaderBCC, Value: []any{"k"}}).Message
	whole.Exchange, whole.Key, whole.Path, whole.Seen = "x", strings.Repeat("k", 200), AppendNames(nil, "a", "b"), true
	stored := append(whole.AppendHeader(nil), "body"...)
	f.Add(stored)
	f.Add(stored[:10])
	f.Fuzz(func(t *testing.T, stored []byte) {
		exchange, key, _ := DecodeAddress(stored)
		var m, again Message
		if m.Decode(stored) != nil {
			return
		}
		header := m.AppendHeader(nil)
		if err := again.Decode(append(header, m.Body...)); err != nil || !bytes.Equal(again.AppendHeader(nil), header) || !bytes.Equal(again.Body, m.Body) {
			t.Errorf("%+v came back as %+v: %v", m, again, err)
		}
		if exchange != m.Exchange || key != m.Key {
			t.Errorf("its address reads as %q and %q", exchange, key)
		}
		_ = (&Parsed{Message: m}).Parse() // it may refuse, but must not panic
	})
}
