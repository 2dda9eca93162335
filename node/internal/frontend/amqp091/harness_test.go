package amqp091

import (
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only ends a test that has already failed.
const patience = 30 * time.Second

// site is a real store, core and server.
type site struct {
	t        testing.TB
	dir      string
	store    *store.Store
	core     *broker.Broker
	server   *Server
	listener net.Listener
}

func startSite(t testing.TB) *site { return startSiteOn(t, listen()) }

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func startSiteOn(t testing.TB, listener net.Listener) *site {
	s := &site{t: t, dir: t.TempDir()}
	s.start(listener)
	t.Cleanup(s.stop)
	return s
}

func (s *site) start(listener net.Listener) {
	s.store = must(store.Open(s.dir, store.Options{}))
	s.core = must(broker.New(s.store, nil))
	s.listener, s.server = listener, New(auth.New(s.core), Options{Version: "1.2.3"})
	s.server.Serve(listener)
}

func (s *site) stop() {
	check(s.t, s.server.Close())
	s.core.Close()
	check(s.t, s.store.Close())
}

func (s *site) restart() {
	s.stop()
	s.start(listen())
}

func (s *site) address() string { return s.listener.Addr().String() }

// user is a connection of the real client, with one channel.
type user struct {
	*rabbit.Channel
	t    testing.TB
	conn *rabbit.Connection
}

func (s *site) connect() user {
	conn := must(rabbit.Dial("amqp://guest:guest@" + s.address()))
	s.t.Cleanup(func() { _ = conn.Close() })
	return user{must(conn.Channel()), s.t, conn}
}

func (u user) another() user { return user{must(u.conn.Channel()), u.t, u.conn} }

func (u user) declare(queue string, arguments rabbit.Table) {
	must(u.QueueDeclare(queue, true, false, false, false, arguments))
}

func (u user) inspect(queue string) (rabbit.Queue, error) {
	return u.QueueDeclarePassive(queue, false, false, false, false, nil)
}

func (u user) send(exchange, key string, bodies ...string) {
	u.t.Helper()
	for _, body := range bodies {
		check(u.t, u.Publish(exchange, key, false, false, rabbit.Publishing{DeliveryMode: rabbit.Persistent, Body: []byte(body)}))
	}
}

func (u user) consume(queue string) <-chan rabbit.Delivery {
	return must(u.Consume(queue, "", false, false, false, false, nil))
}

func (u user) get(queue string) rabbit.Delivery {
	u.t.Helper()
	delivery, ok, err := u.Get(queue, false)
	if !ok {
		u.t.Fatalf("nothing in queue %s: %v", queue, err)
	}
	return delivery
}

// holds empties a queue, and checks what was in it.
func (u user) holds(queue string, want ...string) {
	u.t.Helper()
	var got []string
	for {
		delivery, ok, err := u.Get(queue, true)
		if check(u.t, err); !ok {
			break
		}
		got = append(got, string(delivery.Body))
	}
	if !slices.Equal(got, want) {
		u.t.Fatalf("queue %s held %q, want %q", queue, got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value, open := <-from:
		equal(t, "still open", open, true)
		return value
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		return value
	}
}

func wantRefusal(t testing.TB, err error, code int, text string) {
	t.Helper()
	if refused, ok := errors.AsType[*rabbit.Error](err); !ok || refused.Code != code || !strings.HasPrefix(refused.Reason, text) {
		t.Fatalf("got %v, want %d %q", err, code, text)
	}
}
