package mesh

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/peering"
)

func TestRevokingClosesALinkOverTCP(t *testing.T) {
	t.Parallel()
	listener, hub := bothPorts(t, "127.0.0.1")
	edge, err := net.ListenPacket("udp", "127.0.0.1:0")
	source := strings.Replace(describe("hub@ edge", `edge hub transport="tcp"`), "hub:1", listener.Addr().String(), 1)
	f := newFleet(t, nil, source)
	defer f.stopAll()
	f.must(err)
	links := make(chan *Link, 8)
	f.launch("hub", "hub", Config{Conn: hub, ListenTCP: func(context.Context) (net.Listener, error) { return listener, nil }})
	f.launch("edge", "edge", Config{
		Conn: edge,
		DialTCP: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		OnLink: func(link *Link) {
			links <- link
			<-link.Context().Done()
		},
	})
	conn := (<-links).session.conn
	f.must(f.operator().RevokeSite("edge", f.held("hub"), false))
	f.apply("hub", source)
	<-conn.Context().Done()
	if err := conn.Err(); !conn.OverTCP() || peering.CodeOf(err) != peering.Refused || f.nodes["edge"].Latest().Number != 1 {
		t.Errorf("the link ended with %v, and the edge has version %d", err, f.nodes["edge"].Latest().Number)
	}
}
