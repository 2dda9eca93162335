package transport

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
)

// countingSocket is a system socket that sends nothing.
type countingSocket struct {
	*net.UDPConn
	writes *int
}

func (s countingSocket) WriteMsgUDP(packets, control []byte, _ *net.UDPAddr) (int, int, error) {
	*s.writes++
	return len(packets), len(control), nil
}

func TestSystemSocketDoublesOnlyOnePeersPacketsForItsTerm(t *testing.T) {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	var (
		peers     doubledPeers
		sentBytes atomic.Int64
		writes    int
	)
	wrapped := new(sendErrors).wrap(countingSocket{socket, &writes}, &peers).(quic.OOBCapablePacketConn)
	peer := socket.LocalAddr().(*net.UDPAddr)
	expect := func(to *net.UDPAddr, want int) {
		t.Helper()
		writes = 0
		if _, _, err := wrapped.WriteMsgUDP(make([]byte, 100), nil, to); err != nil || writes != want {
			t.Errorf("%d writes, not %d: %v", writes, want, err)
		}
	}
	peers.set(peer.AddrPort(), doubledTerm{time.Now().Add(time.Hour), &sentBytes})
	expect(peer, 2)
	expect(&net.UDPAddr{IP: peer.IP, Port: peer.Port ^ 1}, 1)
	peers.set(peer.AddrPort(), doubledTerm{})
	if expect(peer, 1); sentBytes.Load() != 100 || len(peers.terms) > 0 {
		t.Errorf("%d bytes were counted, and %d terms are kept", sentBytes.Load(), len(peers.terms))
	}
}
