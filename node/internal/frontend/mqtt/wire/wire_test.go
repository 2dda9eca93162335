package wire

import (
	"errors"
	"math"
	"reflect"
	"testing"
)

func TestLengthsAtEachBoundary(t *testing.T) {
	for length, want := range map[int]string{127: "\x7f", 128: "\x80\x01", 16383: "\xff\x7f", 16384: "\x80\x80\x01", 2097152: "\x80\x80\x80\x01"} {
		publish := Publish{Topic: "a", Payload: make([]byte, length-3)}
		size := 1 + len(want) + length
		header, fits := publish.AppendHeader(nil, V311, size)
		if !fits || string(header) != "\x30"+want+"\x00\x01a" {
			t.Errorf("length %d gives %q", length, header)
		}
		if _, got, err := Cut(header, size); got != size || err != nil {
			t.Errorf("length %d is read as a packet of %d bytes, %v", length, got, err)
		}
		_, fits = publish.AppendHeader(nil, V311, size-1)
		if _, _, err := Cut(header, size-1); fits || err == nil {
			t.Errorf("length %d passes a limit that it is over", length)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		"\x10\x22\x00\x04MQTT\x05\xc6\x00\x3c\x03\x21\x00\x02\x00\x01c\x02\x01\x01\x00\x01w\x00\x01x\x00\x01u\x00\x01p",
		"\x3b\x18\x00\x01a\x00\x07\x11\x02\x00\x00\x00\x00\x09\x00\x02\x00\xff\x26\x00\x01k\x00\x01vx",
		"\x82\x09\x00\x01\x02\x0b\x05\x00\x01#\x2e", "\xa2\x06\x00\x01\x00\x00\x01#", "\x50\x04\x00\x01\x80\x00", "\xe0\x07\x04\x05\x11\x00\x00\x00\x09",
	} {
		f.Add([]byte(seed), true)
		f.Add([]byte(seed), false)
	}
	f.Fuzz(func(t *testing.T, input []byte, five bool) {
		version := V311 + Version(bit(five))
		packet, size, err := Cut(input, 1<<20)
		switch whole := size > 0 && size <= len(input); {
		case !whole:
		case packet.Type == TypeConnect:
			err = new(Connect).Decode(packet)
		case packet.Type == TypePublish:
			err = checkRoundTrip(t, packet, version)
		case packet.Type == TypeSubscribe, packet.Type == TypeUnsubscribe:
			err = new(Subscribe).Decode(packet, version)
		case packet.Type == TypeDisconnect:
			err = new(Disconnect).Decode(packet, version)
		default:
			_, _, err = DecodeAck(packet, version)
		}
		if refusal, ok := errors.AsType[*Error](err); err != nil && (!ok || !refusal.Reason.Failed()) {
			t.Errorf("%v has no reason code", err)
		}
	})
}

func checkRoundTrip(t *testing.T, packet Packet, version Version) error {
	var first, second Publish
	if err := first.Decode(packet, version); err != nil || first.Properties.Has(TopicAlias) && first.Properties.TopicAlias == 0 {
		return err
	}
	header, _ := first.AppendHeader(nil, version, math.MaxInt32)
	packet, _, err := Cut(append(header, first.Payload...), math.MaxInt32)
	if err = errors.Join(err, second.Decode(packet, version)); err != nil || !reflect.DeepEqual(first, second) {
		t.Errorf("%+v comes back as %+v, %v", first, second, err)
	}
	return nil
}
