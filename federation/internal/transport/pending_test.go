package transport

import (
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

func TestOneKeysConnectionsWithoutAHelloAreBounded(t *testing.T) {
	hub, edge := listenPair(t)
	var accepted []*Conn
	for i := range maxUngreeted + 2 {
		if _, err := edge.Dial(t.Context(), "hub", hub.transport.Conn.LocalAddr(), time.Minute); err != nil {
			t.Fatal(err)
		}
		conn, err := hub.Accept(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		accepted = append(accepted, conn)
		if done := hub.AwaitHello(conn); i == 0 {
			done()
		}
	}
	for i, conn := range accepted {
		if closed := conn.Err() != nil; closed != (i == 1) {
			t.Errorf("connection %d: closed is %v", i, closed)
		}
	}
}

func TestStripesHoldNoMoreThanTheyNeed(t *testing.T) {
	hub, edge := listenPair(t)
	link, err := edge.Dial(t.Context(), "hub", hub.transport.Conn.LocalAddr(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := hub.Accept(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = hub.Accept(t.Context()) }() // it takes stripes meanwhile
	defer hub.Stripes(accepted).Accept(func(uint32, stripe.Extra) {})()

	extra, err := edge.Stripes(link).Dial(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	second, err := extra.(stripeConn).quic.OpenStream()
	if err != nil {
		t.Fatal(err)
	}
	_, _ = second.Write([]byte("nobody reads this"))
	if _, err := second.Read(make([]byte, 1)); CodeOf(explain(err)) != Refused {
		t.Errorf("a second stream gave %v", err)
	}

	ended := make(chan error, maxUnjoined+1)
	trust := edge.tlsConfig("hub")
	trust.NextProtos = []string{stripeProtocol}
	for range maxUnjoined + 1 {
		mute, err := edge.transport.Dial(t.Context(), hub.transport.Conn.LocalAddr(), trust, &quic.Config{MaxIdleTimeout: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			_, err := mute.AcceptStream(t.Context())
			ended <- err
		}()
	}
	if err := <-ended; CodeOf(explain(err)) != Replaced {
		t.Errorf("the first stripe without a ticket ended with %v", err)
	}
}
