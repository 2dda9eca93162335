package props

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"
)

func everyType() Table {
	return Table{
		{"void", nil}, {"bool", true}, {"int8", int8(-8)}, {"uint8", uint8(200)},
		{"int16", int16(-16)}, {"uint16", uint16(60000)}, {"int32", int32(-32)},
		{"uint32", uint32(1 << 31)}, {"int64", int64(-1 << 40)}, {"float32", float32(1.5)},
		{"float64", 2.25}, {"decimal", Decimal{2, -314}}, {"string", "žluť"},
		{"bytes", []byte{0, 255}}, {"time", time.Unix(1700000000, 0).UTC()},
		{"array", []any{int32(1), "two", []any{}, Table{{"k", nil}}}}, {"table", Table{}},
		{"bool", false},
	}
}

func everyProperty() Properties {
	return Properties{
		ContentType: "text/plain", ContentEncoding: "gzip", Headers: everyType(),
		DeliveryMode: Persistent, Priority: 7, CorrelationID: "c", ReplyTo: "r",
		Expiration: "1000", MessageID: "m", Timestamp: time.Unix(5, 0).UTC(),
		Type: "t", UserID: "guest", AppID: "a", ClusterID: "cluster",
	}
}

func mustDecode(t *testing.T, encoded []byte) Properties {
	t.Helper()
	p, err := Decode(encoded)
	if err != nil {
		t.Fatalf("Decode(%q): %v", encoded, err)
	}
	return p
}

func TestTableRoundTrips(t *testing.T) {
	got, rest, err := ReadTable(append(AppendTable(nil, everyType()), "rest"...))
	if err != nil || string(rest) != "rest" || !reflect.DeepEqual(got, everyType()) {
		t.Fatalf("got %v, %q, %v", got, rest, err)
	}
}

func TestTypeLettersAreRabbitMQs(t *testing.T) {
	var letters []byte
	for _, field := range everyType() {
		letters = append(letters, appendValue(nil, field.Value)[0])
	}
	if want := "VtbBsuIilfdDSxTAFt"; string(letters) != want {
		t.Fatalf("got %s, want %s", letters, want)
	}
}

func TestSetLeavesTheOriginalAlone(t *testing.T) {
	original := append(make(Table, 0, 4), Field{"a", 1})
	changed, added := original.Set("a", 2), original.Set("b", 3)
	original.Set("c", 4)
	if original[0].Value != 1 || changed[0].Value != 2 || added[1] != (Field{"b", 3}) {
		t.Fatalf("original %v, changed %v, added %v", original, changed, added)
	}
}

func TestNestingIsBounded(t *testing.T) {
	wrappers := map[string]func(any) any{
		"arrays": func(v any) any { return []any{v} },
		"tables": func(v any) any { return Table{{"", v}} },
	}
	for name, wrap := range wrappers {
		var value any
		for range MaxDepth - 1 {
			value = wrap(value)
		}
		if _, _, err := ReadTable(AppendTable(nil, Table{{"", value}})); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if _, _, err := ReadTable(AppendTable(nil, Table{{"", wrap(value)}})); !errors.Is(err, errTooDeep) {
			t.Errorf("%s past the limit: %v", name, err)
		}
	}
}

func TestPropertiesRoundTripAndEveryCutIsRefused(t *testing.T) {
	want := everyProperty()
	encoded := want.Append(nil)
	if got := mustDecode(t, encoded); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
	for size := range encoded {
		if _, err := Decode(encoded[:size]); err == nil {
			t.Errorf("the first %d bytes were accepted", size)
		}
	}
}

func TestZeroValuesSurviveButClearedOnesGo(t *testing.T) {
	const zeros = "\xa8\x00" + "\x00" + "\x00\x00\x00\x00" + "\x00" // content type, headers, priority
	p := mustDecode(t, []byte(zeros))
	if got := p.Append(nil); string(got) != zeros {
		t.Errorf("got %q", got)
	}
	p = mustDecode(t, (&Properties{Expiration: "5"}).Append(nil))
	p.Expiration = ""
	if got := p.Append(nil); string(got) != "\x00\x00" {
		t.Errorf("a cleared expiration left %q", got)
	}
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	p := everyProperty()
	encoded, fields, buffer := p.Append(nil), AppendFields(nil, Table{{"bool", "x"}}), make([]byte, 0, 1024)
	allocations := testing.AllocsPerRun(10, func() {
		summary, err := Scan(AppendWithHeaders(buffer, encoded, fields))
		if err != nil || !summary.Persistent || string(summary.Expiration) != "1000" || string(summary.UserID) != "guest" {
			t.Fatal("wrong summary", err)
		}
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

func TestSelectorFields(t *testing.T) {
	p := everyProperty()
	p.Headers = p.Headers.Set("app_id", "from the header")
	for name, want := range map[string]any{
		"int8": int64(-8), "float32": 1.5, "decimal": -3.14, "bool": true, "array": nil, "absent": nil,
		"time": int64(1700000000), "app_id": "from the header", "JMSXAppID": "a", "priority": int64(7),
		"content_type": "text/plain", "JMSDeliveryMode": "PERSISTENT", "JMSTimestamp": int64(5000),
	} {
		if got := p.Field(name); got != want {
			t.Errorf("%s = %#v, want %#v", name, got, want)
		}
	}
	if got := new(Properties).Field("message_id"); got != nil {
		t.Errorf("an absent property is %#v", got)
	}
}

func FuzzProperties(f *testing.F) {
	for _, p := range []Properties{{}, everyProperty(), {ContentEncoding: "e", AppID: "a"}} {
		f.Add(p.Append(nil))
	}
	f.Add([]byte("\x20\x00\xff\xff\xff\xff"))
	added := Table{{"bool", "replaced"}, {"x-ferry-path", []any{"a", "b"}}}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		spliced := AppendWithHeaders(nil, encoded, AppendFields(nil, added))
		p, err := Decode(encoded)
		if _, scanErr := Scan(encoded); (err == nil) != (scanErr == nil) {
			t.Fatalf("Decode says %v, Scan says %v", err, scanErr)
		}
		if err != nil {
			return
		}
		// Only a true other than 1 and the letter 'L' are respelled.
		again := p.Append(nil)
		if q := mustDecode(t, again); len(again) != len(encoded) || !bytes.Equal(q.Append(nil), again) {
			t.Fatalf("%q came back as %q", encoded, again)
		}

		var kept Table
		for _, field := range p.Headers {
			if _, replaced := added.Get(field.Name); !replaced {
				kept = append(kept, field)
			}
		}
		p.Headers = append(kept, added...)
		if got := mustDecode(t, spliced); !bytes.Equal(got.Append(nil), p.Append(nil)) {
			t.Fatalf("splicing gave %+v, want %+v", got, p)
		}
	})
}
