package amqp091

import (
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

// FuzzConnection requires that whatever a client sends leaves the server working, and its store readable.
func FuzzConnection(f *testing.F) {
	options := props.Table{{Name: "x-max-length", Value: int64(2)}, {Name: "x-dead-letter-exchange", Value: ""}, {Name: "x-message-ttl", Value: int64(5)}}
	declare := on(1, &wire.QueueDeclare{Queue: "q", Durable: true, Arguments: options})
	publish := rawMessage(1, wire.BasicPublish{Key: "q"}, "hello")
	f.Add(slices.Concat(declare, publish, on(1, &wire.BasicGet{Queue: "q"}), on(1, &wire.BasicNack{Tag: 1, Requeue: true})))
	f.Add(slices.Concat(declare, on(1, &wire.TxSelect{}), publish, on(1, &wire.TxCommit{}), on(1, &wire.BasicConsume{Queue: "q"}), on(1, &wire.QueueDelete{Queue: "q"})))
	f.Add(slices.Concat(declare, on(1, &wire.QueueBind{Binding: wire.Binding{Target: "q", Source: "amq.topic", Key: "#.#"}}), rawMessage(1, wire.BasicPublish{Exchange: "amq.topic"}, "x")))
	f.Fuzz(func(t *testing.T, sent []byte) {
		synctest.Test(t, func(t *testing.T) {
			listener := newPipes()
			s := startSiteOn(t, listener)
			client := listener.dial(t, "127.0.0.1").open(wire.Limits{})
			go func() { _, _ = io.Copy(io.Discard, client.conn) }()
			_, _ = client.conn.Write(sent) // the server may hang up first
			synctest.Wait()
			check(t, client.conn.Close())
			listener.dial(t, "127.0.0.1").open(wire.Limits{})
			s.stop()
			s.start(newPipes())
		})
	})
}
