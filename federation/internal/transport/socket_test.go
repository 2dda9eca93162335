package transport

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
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

// refusingSocket is a system socket whose every send fails.
type refusingSocket struct {
	*net.UDPConn
	cause error
}

func (s refusingSocket) WriteTo([]byte, net.Addr) (int, error) { return 0, s.cause }

func (s refusingSocket) WriteMsgUDP([]byte, []byte, *net.UDPAddr) (int, int, error) {
	return 0, 0, s.cause
}

func TestSystemSocketLosesWhatItCannotSend(t *testing.T) {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	self := socket.LocalAddr().(*net.UDPAddr)
	for _, c := range []struct {
		cause error
		bytes int
		lost  bool
	}{
		{syscall.EPERM, 3 * packetBytes, true},
		{syscall.ENOBUFS, packetBytes, true},
		{syscall.EIO, packetBytes, true},
		{syscall.EIO, 3 * packetBytes, false}, // the interface cannot send runs, which quic-go must learn
		{net.ErrClosed, packetBytes, false},
	} {
		wrapped := new(sendErrors).wrap(refusingSocket{socket, os.NewSyscallError("sendmsg", c.cause)}, &doubledPeers{}).(quic.OOBCapablePacketConn)
		_, _, err := wrapped.WriteMsgUDP(make([]byte, c.bytes), nil, self)
		if err == nil {
			_, err = wrapped.WriteTo(make([]byte, c.bytes), self)
		}
		if (err == nil) != c.lost {
			t.Errorf("%v for %d bytes became %v", c.cause, c.bytes, err)
		}
	}
}
