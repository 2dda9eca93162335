package offload

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

func listen(t *testing.T, host string) *net.UDPConn {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(host)})
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { socket.Close() })
	return socket
}

func TestRunsComeOutAsThePacketsThatWereSent(t *testing.T) {
	const segmentBytes = 1200
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			sender := listen(t, host)
			receiver, ok := Wrap(listen(t, host)).(*conn)
			raw, err := sender.SyscallConn()
			if err != nil {
				t.Fatal(err)
			}
			_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, segmentBytes) })
			if !ok || err != nil {
				t.Skip("this kernel has no UDP offload")
			}
			var want [][]byte
			random := rand.NewChaCha8([32]byte{})
			for _, size := range []int{40, 17*segmentBytes + 5, 0, segmentBytes, 3 * segmentBytes, 1} {
				data := make([]byte, size)
				_, _ = random.Read(data)
				if _, err := sender.WriteTo(data, receiver.LocalAddr()); err != nil {
					t.Fatal(err)
				}
				if want = slices.AppendSeq(want, slices.Chunk(data, segmentBytes)); size == 0 {
					want = append(want, nil)
				}
			}
			messages := make([]ipv4.Message, 8)
			for i := range messages {
				messages[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 1452)}, OOB: make([]byte, controlBytes)}
			}
			_ = receiver.SetReadDeadline(time.Now().Add(time.Minute))
			for len(want) > 0 {
				filled, err := receiver.ReadBatch(messages, 0)
				if err != nil || filled > len(want) {
					t.Fatalf("read %d packets with %d to go: %v", filled, len(want), err)
				}
				for i, got := range messages[:filled] {
					if !bytes.Equal(got.Buffers[0][:got.N], want[i]) || got.Addr.String() != sender.LocalAddr().String() {
						t.Fatalf("got %d bytes from %v, which are not the %d that %v sent", got.N, got.Addr, len(want[i]), sender.LocalAddr())
					}
				}
				want = want[filled:]
			}
		})
	}
}
