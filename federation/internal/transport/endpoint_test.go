package transport

import (
	"net"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// listenPair makes a new network and returns its two sites, on loopback.
func listenPair(t *testing.T) (hub, edge *Endpoint) {
	t.Helper()
	out := t.TempDir()
	network, _ := topology.Parse("test.toml", []byte("network = \"n\"\n[site.hub]\naddress = \"hub:1\"\n[site.edge]\n"))
	if _, err := identity.Init(network, out); err != nil {
		t.Fatal(err)
	}
	listen := func(name string) *Endpoint {
		site, err := identity.LoadSite(filepath.Join(out, name))
		if err != nil {
			t.Fatal(err)
		}
		socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		endpoint, err := Listen(site, socket)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = endpoint.Close(), socket.Close() })
		return endpoint
	}
	return listen("hub"), listen("edge")
}

func TestListenerAdmitsOnlyItsOwnNetwork(t *testing.T) {
	hub, edge := listenPair(t)
	_, stranger := listenPair(t)
	address := hub.transport.Conn.LocalAddr()

	// The stranger checks nothing itself, so the refusal can only be the hub's.
	trusting := stranger.tlsConfig("hub")
	trusting.VerifyConnection = nil
	connection, err := stranger.transport.Dial(t.Context(), address, trusting, quicConfig(time.Minute))
	if err == nil {
		_, err = connection.AcceptStream(t.Context())
	}
	if CodeOf(explain(err)) != Refused {
		t.Errorf("the stranger got %v", err)
	}

	if _, err := edge.Dial(t.Context(), "hub", address, time.Minute); err != nil {
		t.Fatal(err)
	}
	first, err := hub.Accept(t.Context())
	if err != nil || !first.Key.Equal(edge.site.Key()) {
		t.Errorf("the first connection accepted is %+v, %v", first, err)
	}
}
