package mesh

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/transport"
)

// bothPorts opens one port number for TCP and UDP.
func bothPorts(t *testing.T, host string) (net.Listener, net.PacketConn) {
	for range 20 {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			t.Skip("this machine has no such loopback address:", err)
		}
		if socket, err := net.ListenPacket("udp", listener.Addr().String()); err == nil {
			return listener, socket
		}
		_ = listener.Close()
	}
	t.Fatal("no port is free for both")
	return nil, nil
}

func TestEachTransportAndFamilyOverRealSockets(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		for _, kind := range []string{"quic", "tcp"} {
			t.Run(host+"/"+kind, func(t *testing.T) {
				t.Parallel()
				listener, hub := bothPorts(t, host)
				edge, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
				f := newFleet(t, nil, strings.Replace(pair, "hub:1", listener.Addr().String(), 1))
				defer f.stopAll()
				f.must(err)
				if kind == "tcp" { // the link is not pinned, but the hub does not hear its UDP port
					defer func(deaf net.PacketConn) { _ = deaf.Close() }(hub)
					hub, err = net.ListenPacket("udp", net.JoinHostPort(host, "0"))
					f.must(err)
				}
				atHub, atEdge := make(chan *Link, 8), make(chan *Link, 8)
				offer := func(links chan *Link) func(*Link) {
					return func(link *Link) {
						links <- link
						<-link.Context().Done()
					}
				}
				f.launch("hub", "hub", Config{Conn: hub, OnLink: offer(atHub), ListenTCP: func(context.Context) (net.Listener, error) { return listener, nil }})
				config := Config{Conn: edge, OnLink: offer(atEdge)}
				if kind == "tcp" {
					config.DialTCP = func(ctx context.Context, address string) (net.Conn, error) {
						return new(net.Dialer).DialContext(ctx, "tcp", address)
					}
				}
				f.launch("edge", "edge", config)
				toEdge, toHub := <-atHub, <-atEdge
				f.expectCrosses(toHub.Data(), toEdge.Data(), 1<<20)
				f.expectCrosses(toEdge.Receipts(), toHub.Receipts(), 100)
				if got := f.linkState("edge", "hub").Transport; got != kind {
					t.Errorf("the link is on %q", got)
				}
				f.stop("hub")
				<-toHub.Context().Done()
				if err := toHub.session.conn.Err(); transport.CodeOf(err) != transport.Leaving {
					t.Errorf("the link ended with %v", err)
				}
			})
		}
	}
}
