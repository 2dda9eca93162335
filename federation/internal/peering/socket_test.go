package peering

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

func TestSocketThatCannotBeTunedIsUsedQuietly(t *testing.T) {
	hub, _ := listenPair(t)
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var printed bytes.Buffer
	log.SetOutput(&printed)
	defer log.SetOutput(os.Stderr)
	endpoint, err := Listen(hub.site, struct{ net.PacketConn }{socket})
	if err != nil {
		t.Fatal(err)
	}
	_, _ = endpoint.Close(), socket.Close()
	if printed.Len() > 0 {
		t.Errorf("printed %q", &printed)
	}
}

// tunnel passes packets of up to maxBytes between a server and its one client.
func tunnel(t *testing.T, server net.Addr, maxBytes *atomic.Int64) net.Addr {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		var client net.Addr
		for packet := make([]byte, 2048); ; {
			n, from, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			to := client
			if !sameAddress(from, server) {
				client, to = from, server
			}
			if int64(n) <= maxBytes.Load() {
				_, _ = socket.WriteTo(packet[:n], to)
			}
		}
	}()
	return socket.LocalAddr()
}

func TestConnectionOutlivesAShrinkingMTU(t *testing.T) {
	hub, edge := listenPair(t)
	var maxBytes atomic.Int64
	maxBytes.Store(1472)
	out, err := edge.Dial(t.Context(), "hub", tunnel(t, hub.transport.Conn.LocalAddr(), &maxBytes), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	in, err := hub.Accept(t.Context())
	if err == nil {
		err = in.AcceptStreams(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	const size = 2 << 20
	for _, limit := range []int64{1472, 1232} {
		maxBytes.Store(limit)
		go func() { _, _ = out.Data.Write(make([]byte, size)) }()
		_ = in.Data.SetDeadline(time.Now().Add(20 * time.Second))
		if _, err := io.CopyN(io.Discard, in.Data, size); err != nil {
			t.Fatalf("with packets of up to %d bytes: %v", limit, err)
		}
	}
}
