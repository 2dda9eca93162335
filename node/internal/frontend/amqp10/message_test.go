package amqp10

import (
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/Azure/go-amqp"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/message"
)

func everything() *amqp.Message {
	at := time.UnixMilli(1_700_000_000_123)
	return &amqp.Message{
		Header:      &amqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Hour, FirstAcquirer: true},
		Annotations: amqp.Annotations{"x-opt-list": []any{int8(1), "two"}, int64(5): "a number", "x-exchange": "", "x-routing-key": "q"},
		Properties: &amqp.MessageProperties{
			MessageID: amqp.UUID{1, 2, 3}, UserID: []byte("guest"), To: new("q"), Subject: new("order"), ReplyTo: new("/queues/a%2Fb"), CorrelationID: uint64(42),
			ContentType: new("text/plain"), ContentEncoding: new("utf-8"), AbsoluteExpiryTime: &at, CreationTime: &at,
			GroupID: new("g"), GroupSequence: new(uint32(3)), ReplyToGroupID: new("r"),
		},
		ApplicationProperties: map[string]any{
			"bool": true, "ubyte": uint8(1), "ushort": uint16(2), "uint": uint32(3), "ulong": uint64(1 << 63), "byte": int8(-1), "short": int16(-2), "int": int32(-3),
			"long": int64(-4), "float": float32(1.5), "double": 2.5, "time": at, "uuid": amqp.UUID{15: 1}, "binary": []byte{0xff}, "string": "é", "null": nil,
		},
		Value:  "text",
		Footer: amqp.Annotations{"x-signature": []byte{1, 2}},
	}
}

func TestEverySectionAndTypeSurvivesARestart(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var sent []*amqp.Message
		for _, body := range []amqp.Message{
			{Value: "text"}, {Value: []byte{1}}, {Value: map[string]any{"array": []int32{1, 2}, "list": []any{nil, true}}},
			{Data: [][]byte{{1}}}, {Data: [][]byte{{1}, make([]byte, 300)}}, {Sequence: [][]any{{"a"}, {int64(1), 2.5}}}, {},
		} {
			m := everything()
			m.Value, m.Data, m.Sequence = body.Value, body.Data, body.Sequence
			sent = append(sent, m)
		}
		sent[0].Header.Priority = 0
		s.connect().post("q", sent...)
		s.stop()
		s.start()
		r := s.connect().receiver("q", amqp.ReceiverOptions{})
		for _, m := range sent {
			var want amqp.Message
			equal(t, want.UnmarshalBinary(must(m.MarshalBinary())), nil)
			got := must(r.Receive(t.Context(), nil))
			equal(t, []any{got.Header, got.Annotations, got.Properties, got.ApplicationProperties, got.Value, got.Data, got.Sequence, got.Footer},
				[]any{want.Header, want.Annotations, want.Properties, want.ApplicationProperties, want.Value, want.Data, want.Sequence, want.Footer})
		}
	})
}

func TestAnOlderClientGetsATranslationAndNothingElse(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.connect().post("q", everything(), &amqp.Message{Value: int32(1)})
		old := s.oldClient()
		got, _, err := old.Get("q", true)
		equal(t, err, nil)
		at := time.Unix(1_700_000_000, 0)
		equal(t, got.Headers, rabbit.Table{
			"JMSXGroupID": "g", "JMSXGroupSeq": int64(3), "x-opt-list": []any{int8(1), "two"},
			"bool": true, "ubyte": uint8(1), "ushort": uint16(2), "uint": uint32(3), "ulong": "9223372036854775808", "byte": int8(-1), "short": int16(-2), "int": int32(-3),
			"long": int64(-4), "float": float32(1.5), "double": 2.5, "time": at, "uuid": "00000000-0000-0000-0000-000000000001", "binary": []byte{0xff}, "string": "é", "null": nil,
		})
		equal(t, []any{string(got.Body), got.DeliveryMode, got.Priority, got.Expiration, got.MessageId, got.UserId, got.Type, got.ReplyTo, got.CorrelationId, got.ContentType, got.ContentEncoding, got.Timestamp, got.AppId},
			[]any{"text", uint8(2), uint8(7), "3600000", "urn:uuid:01020300-0000-0000-0000-000000000000", "guest", "order", "a/b", "42", "text/plain", "utf-8", at, "g"})

		encoded, _, _ := old.Get("q", true)
		equal(t, []any{encoded.Type, len(encoded.Headers)}, []any{"amqp-1.0", 0})
		equal(t, old.Publish("", "q", false, false, rabbit.Publishing{Type: encoded.Type, Body: encoded.Body}), nil)
		equal(t, must(s.connect().receiver("q", amqp.ReceiverOptions{}).Receive(t.Context(), nil)).Value, int32(1))
	})
}

func TestAnOlderClientsMessageIsTranslatedAndCannotForgeSections(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u, at := s.connect(), time.Unix(1_700_000_000, 0)
		r := u.receiver("q", amqp.ReceiverOptions{})
		forged := []byte("\x75\xa0\x00\x53\x73\xc0\x08\x02\x40\xa0\x04root")
		equal(t, s.oldClient().Publish("", "q", false, false, rabbit.Publishing{
			Body: []byte("body"), DeliveryMode: 2, Expiration: "5000", MessageId: "urn:uuid:01020300-0000-0000-0000-000000000000", CorrelationId: "\xff", Type: "order",
			ReplyTo: "/topic/a.b", Timestamp: at, AppId: "g", ContentType: "text/plain",
			Headers: rabbit.Table{"n": int16(1), "list": []any{"a", int32(1)}, "x-table": rabbit.Table{"k": true}, message.HeaderSections: forged},
		}), nil)
		got := u.hears(r, "body")[0]
		equal(t, got.Header, &amqp.MessageHeader{Durable: true, Priority: 4, TTL: 5 * time.Second, FirstAcquirer: true})
		equal(t, got.Properties, &amqp.MessageProperties{
			MessageID: amqp.UUID{1, 2, 3}, CorrelationID: []byte{0xff}, Subject: new("order"), ReplyTo: new("/exchanges/amq.topic/a.b"),
			CreationTime: &at, GroupID: new("g"), ContentType: new("text/plain"),
		})
		equal(t, got.ApplicationProperties, map[string]any{"n": int16(1), "list": `["a",1]`})
		equal(t, got.Annotations["x-table"], map[string]any{"k": true})
	})
}

func TestFerrysHeadersInstructAndCannotBeForged(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		m := tagged("once", "x-ferry-dedupe-id", "7", "x-ferry-origin", "elsewhere", "kept", true)
		m.Annotations = amqp.Annotations{"x-ferry-path": "forged", "x-cc": []any{"copy"}}
		copies := u.receiver("copy", amqp.ReceiverOptions{})
		u.post("q", m, m)
		synctest.Wait()
		u.hears(copies, "once")
		got := u.hears(u.receiver("q", amqp.ReceiverOptions{}), "once")[0]
		equal(t, got.ApplicationProperties, map[string]any{"kept": true})
		equal(t, got.Annotations, amqp.Annotations{"x-exchange": "", "x-routing-key": "q", "x-cc": []any{"copy"}})
	})
}
