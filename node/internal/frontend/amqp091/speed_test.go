package amqp091

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// BenchmarkPublishAndConsume passes persistent 256 B messages through one queue, with confirms and acks.
func BenchmarkPublishAndConsume(b *testing.B) {
	const perWrite = 200
	s := startSite(b)
	publisher, consumer := s.dialRaw().open(wire.Limits{}), s.dialRaw().open(wire.Limits{})
	consumer.send(on(1, &wire.QueueDeclare{Queue: "q", Durable: true, NoWait: true}), on(1, &wire.BasicConsume{Queue: "q"}))
	next[*wire.BasicConsumeOk](consumer)
	publisher.send(on(1, &wire.ConfirmSelect{NoWait: true}))
	one := slices.Concat(on(1, &toQueue), header(1, 256, "\x10\x00\x02"), body(1, strings.Repeat("x", 256)))
	burst := bytes.Repeat(one, perWrite)
	b.ReportAllocs()
	b.ResetTimer()
	go func() { _, _ = io.Copy(io.Discard, publisher.conn) }()
	go func() {
		for left := b.N; left > 0; left -= perWrite {
			_, _ = publisher.conn.Write(burst[:len(one)*min(left, perWrite)]) // a failure starves the consumer
		}
	}()
	in := frontend.NewInput(consumer.conn, inputBuffers)
	for received := 0; received < b.N; {
		frame, ok, _ := cutFrame(&in, maxFrameBytes)
		if !ok {
			check(b, in.Fill(b.Context(), time.Now().Add(patience)))
		} else if frame.Type == wire.FrameBody {
			if received++; received%perWrite == 0 {
				consumer.send(on(1, &wire.BasicAck{Tag: uint64(received), Multiple: true}))
			}
		}
	}
}
