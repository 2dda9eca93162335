package transport

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

func TestDirectStripeNeedsTheLinksTicketAndKey(t *testing.T) {
	hub, edge := listenPair(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go hub.ServeTCP(t.Context(), listener, func(*Conn) { t.Error("a stripe was taken for a link") })
	dial := func(context.Context, string) (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }
	near, err := edge.Dial(t.Context(), "hub", hub.transport.Conn.LocalAddr(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	far, err := hub.Accept(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	greeting := bytes.Repeat([]byte("over several records "), 3000)
	greet := func(_ uint32, conn stripe.Extra) {
		_, _ = conn.Write(greeting)
		t.Cleanup(conn.Close)
	}
	joins := func(dialling, taking Stripes) bool {
		defer taking.Accept(greet)()
		conn, err := dialling.DialDirect(t.Context(), dial)
		if err != nil {
			return false
		}
		defer conn.Close()
		heard := make([]byte, len(greeting))
		_, err = io.ReadFull(conn, heard)
		return err == nil && bytes.Equal(heard, greeting)
	}
	dialling, taking := *edge.Stripes(near), *hub.Stripes(far)
	if !joins(dialling, taking) {
		t.Error("the link's own stripe was refused")
	}
	wrongTicket, otherSite := dialling, taking
	wrongTicket.ticket[0]++
	otherSite.conn = &Conn{Peer: "edge", Key: hub.site.Key()}
	if joins(wrongTicket, taking) || joins(dialling, otherSite) {
		t.Error("a stripe joined a link that is not its own")
	}
}
