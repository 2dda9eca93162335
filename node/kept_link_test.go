package node_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/quic-go/quic-go"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
)

// Each file in keptLinks was written by an earlier version, and must never be changed or removed. It holds:
//
//	hub.control, hub.receipts, hub.data     what the hub sent on each stream of one link, inside TLS
//	shop.control, shop.receipts, shop.data  what the shop answered
//	shop/                                   the shop just before, with a backlog for the hub
//	hub/                                    the hub's keys, which were made for this test
const keptLinks = "../federation/testdata/links"

// recordedSmall is enough batches for a note on striping.
const recordedSmall = 70

var recordedHeaders = rabbit.Table{"n": int32(5)}

// standIn speaks QUIC with none of Ferry's code, so that it cannot change along with that.
func standIn(t *testing.T, socket net.PacketConn) *quic.Transport {
	transport := &quic.Transport{Conn: socket}
	t.Cleanup(func() { _, _ = transport.Close(), socket.Close() })
	return transport
}

func (s *site) linkKeys() *tls.Config {
	pair, err := tls.LoadX509KeyPair(filepath.Join(s.dir, "site.crt"), filepath.Join(s.dir, "site.key"))
	check(s.t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"ferry"}, ServerName: "ferry", InsecureSkipVerify: true}
}

// dialAs connects with one site's keys to another, and opens the streams for control, receipts and messages.
func dialAs(transport *quic.Transport, from, to *site) (conn *quic.Conn, streams [3]*quic.Stream) {
	t := to.t
	address, err := net.ResolveUDPAddr("udp", to.address)
	check(t, err)
	conn, err = transport.Dial(t.Context(), address, from.linkKeys(), &quic.Config{EnableDatagrams: true, HandshakeIdleTimeout: patience})
	check(t, err)
	for i := range streams {
		streams[i], err = conn.OpenStream()
		check(t, err)
		_, err = streams[i].Write([]byte{byte(i + 1)})
		check(t, err)
	}
	return conn, streams
}

// split cuts a stream into frames, given the size of the frame at the start of some bytes.
func split(stream []byte, size func([]byte) int) (frames [][]byte) {
	for len(stream) > 0 {
		n := size(stream)
		frames, stream = append(frames, stream[:n]), stream[n:]
	}
	return frames
}

func laneFrames(stream []byte) [][]byte {
	return split(stream, func(b []byte) int { return 5 + int(binary.BigEndian.Uint32(b[1:])) })
}

func recorded(t *testing.T, dir, name string) []byte {
	stream, err := os.ReadFile(filepath.Join(dir, name))
	check(t, err)
	return stream
}

func TestLinksOfEarlierVersionsAreUnderstood(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob(keptLinks + "/*.zip")
	equal(t, "any are kept", len(paths) > 0, true)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { playHub(t, unpackKept(t, path)) })
	}
}

func playHub(t *testing.T, dir string) {
	_, hub, shop := keptSites(t, recordedTopology, dir)
	shop.startAfter(0)
	conn, streams := dialAs(standIn(t, hub.socket), hub, shop)
	play := func(to *quic.Stream, stream []byte, what string, holds func() bool) {
		t.Helper()
		go func() { _, _ = io.Copy(io.Discard, to) }()
		_, err := to.Write(stream)
		check(t, err)
		shop.network.until(what, func() bool {
			check(t, context.Cause(conn.Context()))
			return holds()
		})
	}
	play(streams[0], recorded(t, dir, "hub.control"), "the version and the records are taken", func() bool {
		status := shop.Status()
		return status.Topology.Version == 2 && slices.ContainsFunc(status.Sites, func(s federation.SiteStatus) bool {
			return s.Name == "far" && s.State == "alive" && s.Via == "hub"
		})
	})
	equal(t, "the shop's backlog", shop.sent("hub").Messages, 2)
	// A note on striping counts the chunks that the shop of that day sent. The federation's own tests play those.
	receipts := slices.DeleteFunc(laneFrames(recorded(t, dir, "hub.receipts")), func(frame []byte) bool { return frame[0] == 3 })
	play(streams[1], slices.Concat(receipts...), "the receipts and the cap are taken", func() bool {
		limit := shop.Status().Links[0].Cap
		return shop.sent("hub").Messages == 0 && limit != nil && limit.BitsPerSecond == 50e6
	})
	// What the hub relayed in that release has no signature, so it is left to its origin to send again.
	play(streams[2], recorded(t, dir, "hub.data"), "the messages and the signals have arrived", func() bool {
		return hasAllRecorded(shop) && slices.ContainsFunc(shop.Status().Problems, func(p federation.Problem) bool {
			return p.Code == "signature-missing" && p.Site == "hub" && p.Peer == "far"
		})
	})

	client := shop.connect()
	first := client.take("news")
	equal(t, "the first message", []any{string(first.Body), first.Exchange, first.Headers["n"]}, "[waiting down 5]")
	client.expect("news", append([]string{keptLarge}, numbered(recordedSmall)...)...)
	equal(t, "relayed", shop.queue("relayed").Ready, 0)
	equal(t, "retained", client.retained(), "door=open")
}

func hasAllRecorded(shop *site) bool {
	status := shop.Status()
	return shop.queue("news").Ready == 2+recordedSmall && status.Retained == 1 &&
		len(status.Subscriptions) == 1 && status.Subscriptions[0].Topic == "audit.#"
}
