package transport

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

// A recording in stripes/ is a stripe's ALPN name, a newline, and what its dialler
// sent. The ticket differs for each connection, so ticketMark stands in its place.
const (
	ticketMark     = "<ticket>"
	recordedNumber = 0x01020304
	recordedChunks = "chunks"
)

func releasedTicket(t *testing.T, link *quic.Conn) []byte {
	state := link.ConnectionState().TLS
	secret, err := state.ExportKeyingMaterial("EXPORTER-ferry-stripe", nil, 16)
	check(t, err)
	return secret
}

func quicStandIn(t *testing.T) *quic.Transport {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	transport := &quic.Transport{Conn: socket}
	t.Cleanup(func() { _, _ = transport.Close(), socket.Close() })
	return transport
}

func recordStripes(t *testing.T) (overQUIC, overTCP []byte) {
	hub, edge := listenPair(t)
	listener, err := quicStandIn(t).Listen(keysOf(hub), nil)
	check(t, err)
	dialled, err := edge.Dial(t.Context(), "hub", listener.Addr(), timeout)
	check(t, err)
	link, err := listener.Accept(t.Context())
	check(t, err)
	use := func(conn stripe.Extra, err error) {
		check(t, err)
		t.Cleanup(conn.Close)
		_, err = io.WriteString(conn, recordedChunks)
		check(t, err)
	}
	hear := func(protocol string, from io.Reader) (sent []byte) {
		for in := bufio.NewReader(from); !bytes.HasSuffix(sent, []byte(recordedChunks)); {
			next, err := in.ReadByte()
			check(t, err)
			sent = append(sent, next)
		}
		return fmt.Appendf(nil, "%s\n%s", protocol, bytes.Replace(sent, releasedTicket(t, link), []byte(ticketMark), 1))
	}

	use(edge.Stripes(dialled).Dial(t.Context(), recordedNumber))
	extra, err := listener.Accept(t.Context())
	check(t, err)
	stream, err := extra.AcceptStream(t.Context())
	check(t, err)
	overQUIC = hear(extra.ConnectionState().TLS.NegotiatedProtocol, stream)

	near, far := socketPair(t)
	direct := tls.Server(far, keysOf(hub))
	go func() { _ = direct.Handshake() }()
	use(edge.Stripes(dialled).DialDirect(t.Context(), func(context.Context, string) (net.Conn, error) { return near, nil }))
	return overQUIC, hear(direct.ConnectionState().NegotiatedProtocol, direct)
}

func TestStripesOpenAsTheyWereRecorded(t *testing.T) {
	eachRecording(t, "stripes", ".quic", ".tcp", func(t *testing.T, overQUIC, overTCP []byte) {
		if nowQUIC, nowTCP := recordStripes(t); !bytes.Equal(nowQUIC, overQUIC) || !bytes.Equal(nowTCP, overTCP) {
			t.Errorf("they open with %q and %q", nowQUIC, nowTCP)
		}
	})
}

func TestRecordedStripesJoinTheirLink(t *testing.T) {
	eachRecording(t, "stripes", ".quic", ".tcp", func(t *testing.T, overQUIC, overTCP []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		hub, edge := listenPair(t)
		standIn, address := quicStandIn(t), hub.transport.Conn.LocalAddr()
		link, err := standIn.Dial(ctx, address, keysOf(edge, "ferry"), nil)
		check(t, err)
		accepted, err := hub.Accept(ctx)
		check(t, err)
		go func() { _, _ = hub.Accept(ctx) }() // which takes stripes aside

		joined := make(chan string, 1)
		defer hub.Stripes(accepted).Accept(func(number uint32, conn stripe.Extra) {
			chunks, _ := io.ReadAll(io.LimitReader(conn, int64(len(recordedChunks))))
			joined <- fmt.Sprint(number, string(chunks))
		})()
		play := func(recording []byte, number uint32, open func(protocol string) io.Writer) {
			protocol, sent, _ := bytes.Cut(recording, []byte("\n"))
			_, err := open(string(protocol)).Write(bytes.Replace(sent, []byte(ticketMark), releasedTicket(t, link), 1))
			check(t, err)
			select {
			case got := <-joined:
				if got != fmt.Sprint(number, recordedChunks) {
					t.Errorf("it joined as %q", got)
				}
			case <-ctx.Done():
				t.Fatalf("stripe %d did not join", number)
			}
		}
		play(overQUIC, recordedNumber, func(protocol string) io.Writer {
			extra, err := standIn.Dial(ctx, address, keysOf(edge, protocol), nil)
			check(t, err)
			stream, err := extra.OpenStream()
			check(t, err)
			return stream
		})
		play(overTCP, stripe.DirectNumber, func(protocol string) io.Writer {
			near, far := socketPair(t)
			go func() { _, _ = hub.secure(ctx, far, "", timeout) }()
			return tls.Client(near, keysOf(edge, protocol))
		})
	})
}
