package transport

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

func TestStripeJoinsOnlyTheConnectionThatItNames(t *testing.T) {
	hub, edge := listenPair(t)
	accepted := make(chan *Conn)
	go func() {
		defer close(accepted)
		for conn, err := hub.Accept(t.Context()); err == nil; conn, err = hub.Accept(t.Context()) {
			accepted <- conn
		}
	}()
	connect := func() (dialling, taking *Stripes) {
		conn, err := edge.Dial(t.Context(), "hub", hub.transport.Conn.LocalAddr(), time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		return edge.Stripes(conn), hub.Stripes(<-accepted)
	}
	refused := func(s *Stripes) bool {
		conn, err := s.Dial(t.Context(), 9)
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
		return CodeOf(explain(err)) == Refused
	}
	earlier, _ := connect()
	dialling, taking := connect()
	adopted := make(chan uint32, 1)
	stop := taking.Accept(func(number uint32, conn stripe.Extra) {
		adopted <- number
		conn.Close()
	})
	if _, err := dialling.Dial(t.Context(), 7); err != nil || <-adopted != 7 {
		t.Errorf("the link's own stripe: %v", err)
	}
	if !refused(earlier) {
		t.Error("a stripe of an earlier connection was taken")
	}
	stop()
	if !refused(dialling) {
		t.Error("a stripe was taken after its link had ended")
	}
	other := *taking
	other.conn = &Conn{Peer: "other", Key: hub.site.Key()}
	defer other.Accept(func(_ uint32, conn stripe.Extra) { conn.Close() })()
	if !refused(dialling) {
		t.Error("a stripe joined another site's link")
	}
}
