package wire

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

type performative interface {
	Read(*Fields)
	Append(dst []byte, channel uint16) []byte
}

func samples() []performative {
	source := Terminus{Address: strings.Repeat("q", 300), Durable: 2, DefaultOutcome: State{Outcome: Modified, Failed: true}, Capabilities: Symbols("topic")}
	return []performative{
		&Begin{Answers: true, NextOutgoingID: 1, IncomingWindow: 256, HandleMax: 7},
		&Attach{Name: "n", Handle: 1, SendMode: SendMixed, ReceiveMode: 1, Source: source.Encode(SourceType), Target: source.Encode(TargetType), InitialCount: 5, MaxMessageBytes: 1 << 40},
		&Flow{NextIncomingID: 1, OnLink: true, HasCredit: true, Handle: 2, DeliveryCount: 3, Credit: 1<<32 - 1, Drain: true},
		&Disposition{Receiver: true, First: 1, Last: 2, State: State{Outcome: Rejected, Transaction: []byte{1}, Error: Errorf(NotFound, "gone")}},
		&Disposition{State: State{Outcome: Declared, Transaction: []byte{2}}},
		&Detach{Handle: 3, Closed: true, Error: Errorf(InvalidField, "why")},
	}
}

func TestPerformativesAreReadAsTheyWereWritten(t *testing.T) {
	for _, sent := range samples() {
		var frame Frame
		encoded, got := sent.Append(nil, 9), reflect.New(reflect.TypeOf(sent).Elem()).Interface().(performative)
		size, err := CutFrame(encoded, len(encoded), &frame)
		if got.Read(&frame.Fields); err != nil || size != len(encoded) || frame.Channel != 9 || frame.Fields.Err() != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("sent %+v, got %+v, %v, %v", sent, got, err, frame.Fields.Err())
		}
	}
}

func TestEveryEncodingOfAFieldIsRead(t *testing.T) {
	for _, body := range []string{
		"\x00\x53\x16\xc0\x04\x02\x52\x07\x41",
		"\x00\x80\x00\x00\x00\x00\x00\x00\x00\x16\xd0\x00\x00\x00\x0c\x00\x00\x00\x03\x70\x00\x00\x00\x07\x56\x01\x40",
		"\x00\xa3\x10amqp:detach:list\xc0\x06\x04\x52\x07\x41\x40\x45",
	} {
		var frame Frame
		var got Detach
		_, err := CutFrame(append([]byte{0, 0, 0, byte(12 + len(body)), 3, 0, 0, 0, 1, 2, 3, 4}, body...), MinFrameBytes, &frame)
		if got.Read(&frame.Fields); err != nil || frame.Performative != DetachType || got != (Detach{Handle: 7, Closed: true}) {
			t.Errorf("%x is %+v, %v", body, got, err)
		}
	}
}

func TestTheLargestTransferAndErrorFitTheirBounds(t *testing.T) {
	const most = 1<<32 - 1
	if size := len((&Transfer{Handle: most, First: true, ID: most, Settled: true, More: true}).Append(nil, 0, 0)); size > MaxTransferBytes {
		t.Errorf("a transfer takes %d bytes", size)
	}
	state := State{Outcome: Rejected, Transaction: make([]byte, 32), Error: Errorf(MessageSizeExceeded, "%s", strings.Repeat("\xffé", 1000))}
	if size := len((&Disposition{First: most, Last: most, Settled: true, State: state}).Append(nil, 0)); size > MinFrameBytes {
		t.Errorf("a rejection takes %d bytes", size)
	}
}

func FuzzFrame(f *testing.F) {
	for _, sample := range samples() {
		f.Add(sample.Append(nil, 0))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, rest, err := Cut(data); err == nil && !bytes.Equal(append(v.Append(nil), rest...), data) {
			t.Fatalf("%x is written back as %x", data, v.Append(nil))
		}
		var frame Frame
		size, err := CutFrame(data, 1<<16, &frame)
		if _, isOurs := err.(*Error); err != nil && !isOurs || size > len(data) {
			t.Fatalf("got %d, %v", size, err)
		}
		var attach Attach
		for _, p := range []interface{ Read(*Fields) }{&attach, new(Open), new(Begin), new(Flow), new(Transfer), new(Disposition), new(Detach)} {
			fields := frame.Fields
			p.Read(&fields)
		}
		if source, err := ParseTerminus(attach.Source, SourceType); err == nil && frame.Performative == AttachType && source.Encode(SourceType).Check() != nil {
			t.Fatalf("the source %+v cannot be echoed", source)
		}
		_ = new(Message).Parse(frame.Payload)
	})
}
