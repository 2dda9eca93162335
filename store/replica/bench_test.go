package replica_test

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

// loopback is TCP between replicas whose names are one letter, which a connection starts with.
type loopback struct {
	name      string
	listeners map[string]net.Listener
}

func (l loopback) Dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.listeners[name].Addr().String())
	if err == nil {
		_, err = io.WriteString(conn, l.name)
	}
	return conn, err
}

func (l loopback) Accept(ctx context.Context) (net.Conn, string, error) {
	defer context.AfterFunc(ctx, func() { _ = l.listeners[l.name].Close() })()
	conn, err := l.listeners[l.name].Accept()
	name := make([]byte, 1)
	if err == nil {
		_, _ = conn.Read(name) // the replica finds a broken connection itself
	}
	return conn, string(name), err
}

// benchmarkThree has three replicas on the real disk take 1 KiB messages, with a window of them unconfirmed. Each is removed once it is confirmed.
func benchmarkThree(b *testing.B, window int) {
	listeners, leader := map[string]net.Listener{}, make(chan *store.Store, 1)
	for _, name := range three {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		listeners[name] = listener
	}
	for _, name := range three {
		g, err := replica.Open(replica.Config{
			Dir: b.TempDir(), Name: name, Members: three, Transport: loopback{name, listeners},
			Lead: func(ctx context.Context, _ uint64, st *store.Store) {
				select {
				case leader <- st:
				default:
				}
				<-ctx.Done()
			},
		})
		if err != nil {
			b.Fatal(err)
		}
		defer func() { _ = g.Close() }()
	}
	st, body, slots := <-leader, make([]byte, 1024), make(chan struct{}, window)
	key := uint64(0)
	for b.Loop() {
		select {
		case slots <- struct{}{}:
		case <-st.Failed():
		}
		if err := st.WaitRoom(b.Context()); err != nil {
			b.Fatal(err)
		}
		key++
		st.Update(func(tx *store.Tx) {
			list, key := tx.List("queue"), key
			tx.Append(list, store.Entry{Key: key, Body: tx.Write(body)})
			tx.AfterSync(func(tx *store.Tx) {
				tx.Remove(list, key)
				<-slots
			})
		})
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

func BenchmarkThreeReplicas(b *testing.B)           { benchmarkThree(b, 1000) }
func BenchmarkThreeReplicasOneAtATime(b *testing.B) { benchmarkThree(b, 1) }
