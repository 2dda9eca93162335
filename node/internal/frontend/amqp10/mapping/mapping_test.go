package mapping

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]Address{
		"/queues/a%2Fb%20c":  {Key: "a/b c"},
		"/exchanges/x":       {Exchange: "x"},
		"/exchanges/x%25/k+": {Exchange: "x%", Key: "k+"},
		"/exchange/x":        {Exchange: "x", KeyInSubject: true},
		"/exchange/x/a%20b":  {Exchange: "x", Key: "a%20b"},
		"100%":               {Key: "100%", Declares: true},
		"topic://a.b":        {Exchange: TopicExchange, Key: "a.b", Topic: true},
	} {
		if got, err := ParseAddress(text, false); got != want || err != nil {
			t.Errorf("%s is %+v, %v", text, got, err)
		}
		if again, _ := ParseAddress(want.String(), false); again.Exchange != want.Exchange || again.Key != want.Key {
			t.Errorf("%s comes back as %+v", want, again)
		}
	}
	for _, text := range []string{"", "/queues/", "/queues/a/b", "/queues/%zz", "/exchanges//k", "/exchanges/amq.default/q", "/exchanges/x/a/b", "/management", strings.Repeat("q", 256)} {
		if got, err := ParseAddress(text, false); err == nil {
			t.Errorf("%q was taken for %+v", text, got)
		}
	}
}

// pass takes a message through its stored form to a consumer. It reports false for one that is refused.
func pass(t *testing.T, payload []byte, change func(*message.Message)) (sent, got wire.Message, ok bool) {
	in, stored := Incoming{Now: time.Now}, message.Parsed{}
	if sent.Parse(payload) != nil {
		return sent, got, false
	}
	fields := sent.Fields()
	if _, err := in.Translate(&stored.Message, &sent, &fields, nil); err != nil {
		return sent, got, false
	}
	if _, err := props.Scan(stored.Message.Properties); err != nil {
		t.Fatalf("the translation cannot be read: %v", err)
	}
	var read message.Message
	for range 2 { // a retained value is stored again after it has been read
		if err := read.Decode(append(stored.Message.AppendHeader(nil), stored.Message.Body...)); err != nil {
			t.Fatal(err)
		}
		read.DropInstructions()
		stored.Message = read
	}
	if change(&read); props.HasHeader(read.Properties, message.HeaderSections) {
		t.Fatal("other protocols would see the sections")
	}
	encoded := Encode(nil, Delivery{Message: &read})
	if err := got.Parse(slices.Concat(encoded[:]...)); err != nil {
		t.Fatalf("a consumer could not read %x: %v", encoded, err)
	}
	return sent, got, true
}

var samples = []string{
	"", "\x00\x53\x75\xa0\x01x", "\x00\x53\x77\xb1\x00\x00\x00\x01x", "\x00\x53\x75\xa0\x01x\x00\x53\x75\xb0\x00\x00\x00\x01y", "\x00\x53\x76\x45\x00\x53\x76\xc0\x02\x01\x41",
	"\x00\x53\x70\xc0\x06\x03\x41\x50\x00\x52\x09\x00\x53\x72\xc1\x08\x02\xa3\x03x-a\x54\x01\x00\x53\x73\xc0\x0a\x05\x53\x07\x40\x40\x40\xa1\x02/r" +
		"\x00\x53\x74\xc1\x0e\x02\xa1\x01a\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x41\x00\x53\x77\x40\x00\x53\x78\xc1\x01\x00",
}

// FuzzMessage requires that a message keeps its sections, and stays readable even if it loses them or its body is replaced.
func FuzzMessage(f *testing.F) {
	for _, sample := range samples {
		if new(wire.Message).Parse([]byte(sample)) != nil {
			f.Fatalf("the sample %x is not a message", sample)
		}
		f.Add([]byte(sample))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		sent, got, ok := pass(t, payload, func(*message.Message) {})
		if !ok {
			return
		}
		sent.Header.FirstAcquirer, sent.Header.DeliveryCount = true, 0
		sameApplication := bytes.Equal(got.Application.Raw, sent.Application.Raw) || bytes.Contains(sent.Application.Raw, []byte(ownPrefix))
		if got.Header != sent.Header || !bytes.Equal(got.Properties.Raw, sent.Properties.Raw) || !sameApplication || !bytes.Equal(got.Footer.Raw, sent.Footer.Raw) ||
			got.BodyKind != sent.BodyKind || got.BodySections != sent.BodySections || !bytes.Equal(got.Body.Value.Data, sent.Body.Value.Data) {
			t.Fatalf("sent %+v\ngot  %+v", sent, got)
		}
		pass(t, payload, func(m *message.Message) { m.Sections = nil })
		pass(t, payload, func(m *message.Message) { m.Sections = payload })
		if _, got, _ = pass(t, payload, func(m *message.Message) { m.Body = []byte("\xff changed") }); len(got.Body.Raw) == 0 {
			t.Fatal("the new body is missing")
		}
	})
}

func TestAPlainMessageIsTranslatedWithoutAllocating(t *testing.T) {
	payload, arena, out := []byte("\x00\x53\x70\xc0\x02\x01\x41\x00\x53\x75\xa0\x01x"), make([]byte, 0, 100), make([]byte, 0, 100)
	var in Incoming
	var stored message.Message
	allocations := testing.AllocsPerRun(10, func() {
		var m wire.Message
		_ = m.Parse(payload)
		fields := m.Fields()
		_, _ = in.Translate(&stored, &m, &fields, arena)
		Encode(out, Delivery{Message: &stored})
	})
	if allocations > 0 || stored.HasSections || string(stored.Body) != "x" {
		t.Errorf("%v allocations made %+v", allocations, stored)
	}
}
