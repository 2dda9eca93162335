package wire

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/props"
)

// fill gives every exported field a value of its own.
func fill(value reflect.Value, next *uint64) {
	*next++
	switch value.Kind() {
	case reflect.Struct:
		for i := range value.NumField() {
			if value.Field(i).CanSet() {
				fill(value.Field(i), next)
			}
		}
	case reflect.String:
		value.SetString(strings.Repeat("s", int(*next)))
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Slice:
		value.Set(reflect.ValueOf(props.Table{{Name: "n", Value: int64(*next)}}))
	default:
		value.SetUint(*next)
	}
}

func sample(id ID) Method {
	method := kinds[id].create()
	fill(reflect.ValueOf(method).Elem(), new(uint64))
	return method
}

func TestEveryMethodRoundTripsAndEveryCutIsRefused(t *testing.T) {
	for id := range kinds {
		encoded := AppendMethod(nil, 7, sample(id))
		frame, size, err := CutFrame(encoded, MinFrameBytes)
		if err != nil || size != len(encoded) || frame.Channel != 7 {
			t.Fatalf("%v: frame %v of %d bytes, %v", id, frame, size, err)
		}
		gotID, arguments, _ := CutID(frame.Payload)
		if got, err := ParseMethod(gotID, arguments); err != nil || !reflect.DeepEqual(got, sample(id)) {
			t.Errorf("%v came back as %+v, %v", id, got, err)
		}
		for length := range arguments {
			if _, err := ParseMethod(id, arguments[:length]); err == nil {
				t.Errorf("%v: the first %d bytes were accepted", id, length)
			}
		}
		for length := range encoded {
			if _, size, err := CutFrame(encoded[:length], MinFrameBytes); size != 0 || err != nil {
				t.Errorf("%v: the first %d bytes gave size %d, %v", id, length, size, err)
			}
		}
	}
}

func TestMessageFramesMatchTheGeneralCodingAndDoNotAllocate(t *testing.T) {
	arguments := func(method Method) []byte {
		encoded := AppendMethod(nil, 1, method)
		return encoded[frameStartBytes+4 : len(encoded)-1]
	}
	publishBytes := arguments(&BasicPublish{Exchange: "x", Key: "key", Mandatory: true})
	ackBytes := arguments(&BasicAck{Tag: 1 << 40, Multiple: true})
	deliver := sample(IDBasicDeliver).(*BasicDeliver)
	deliverFrame, buffer := AppendMethod(nil, 1, deliver), make([]byte, 0, 256)
	allocations := testing.AllocsPerRun(10, func() {
		p, err := ParsePublish(publishBytes)
		if err != nil || string(p.Exchange) != "x" || string(p.Key) != "key" || !p.Mandatory || p.Immediate {
			t.Error("wrong publish", err)
		}
		if ack, err := ParseAck(ackBytes); err != nil || ack != (BasicAck{1 << 40, true}) {
			t.Error("wrong ack", err)
		}
		if !bytes.Equal(AppendDeliver(buffer, 1, deliver), deliverFrame) {
			t.Error("wrong deliver")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestLongReplyTextStaysValid(t *testing.T) {
	text := (&Error{NotFound, "\xff" + strings.Repeat("é", 200)}).Reason(0).Text
	if len(text) > 255 || !utf8.ValidString(text) || !strings.HasPrefix(text, "NOT_FOUND - ") {
		t.Fatalf("got %q", text)
	}
}

func FuzzFrames(f *testing.F) {
	for id := range kinds {
		f.Add(AppendMethod(nil, 1, sample(id)))
	}
	f.Add(AppendFrame(AppendContentHeader(nil, 1, 2, []byte{0, 0}, nil), FrameBody, 1, []byte("hi")))
	f.Fuzz(func(t *testing.T, input []byte) {
		for {
			frame, size, err := CutFrame(input, MinFrameBytes)
			if size > 0 {
				if !bytes.Equal(AppendFrame(nil, frame.Type, frame.Channel, frame.Payload), input[:size]) {
					t.Fatalf("%v is not what was cut", frame)
				}
				err = checkPayload(t, frame)
			}
			if reply := new(Error); err != nil && (!errors.As(err, &reply) || reply.Code.ClosesChannel()) {
				t.Fatalf("%v does not close the connection", err)
			}
			if size == 0 {
				return
			}
			input = input[size:]
		}
	})
}

func checkPayload(t *testing.T, frame Frame) error {
	if frame.Type != FrameMethod {
		_, _, err := ParseContentHeader(frame.Payload)
		return err
	}
	id, arguments, err := CutID(frame.Payload)
	if err != nil {
		return err
	}
	method, err := ParseMethod(id, arguments)
	if _, viewErr := ParsePublish(arguments); id == IDBasicPublish && (viewErr == nil) != (err == nil) {
		t.Fatalf("ParsePublish says %v, ParseMethod says %v", viewErr, err)
	}
	if err != nil {
		return err
	}
	once := AppendMethod(nil, 1, method)
	again, err := ParseMethod(id, once[frameStartBytes+4:len(once)-1])
	if err != nil || !bytes.Equal(AppendMethod(nil, 1, again), once) {
		t.Fatalf("%+v came back as %+v, %v", method, again, err)
	}
	return nil
}
