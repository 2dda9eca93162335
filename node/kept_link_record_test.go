package node_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation"
)

// To add a recording: go test ./node -run TestRecordLink -record-link NAME
var recordLink = flag.String("record-link", "", "write a new "+keptLinks+"/NAME.zip")

// The link to the shop is metered, so that its batches are compressed.
const recordedTopology = `
network = "recorded"
site.hub = { address = "127.0.0.1:7001", relay = true }
site.shop.address = "127.0.0.1:7002"
site.far = {}
link = [{ between = ["hub", "shop"], metered = true }, { between = ["hub", "far"] }]
exchange = [{ name = "up", type = "fanout" }, { name = "down", type = "fanout" }, { name = "across", type = "fanout" }]
federation = [
  { name = "up", exchange = "up", from = "shop", to = "hub" },
  { exchange = "down", from = "hub", to = "shop" },
  { exchange = "across", from = "far", to = "shop", priority = "bulk" },
  { exchange = "amq.topic", across = ["hub", "shop"] },
]
`

// Only the second version has the queues.
const recordedQueues = `queue = [
  { name = "news", at = "shop", bind = [{ exchange = "down" }] },
  { name = "relayed", at = "shop", bind = [{ exchange = "across" }] },
]`

func TestRecordLink(t *testing.T) {
	if *recordLink == "" {
		t.Skip("-record-link is not set")
	}
	dir, kept := t.TempDir(), t.TempDir()
	_, err := federation.Init(parse(t, recordedTopology), dir)
	check(t, err)
	far, hub, shop := keptSites(t, recordedTopology, dir)
	n := hub.network
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	n.declared["127.0.0.1:7002"], n.owners[socket.LocalAddr().String()] = socket.LocalAddr(), "tap"
	n.cut(hub, shop)
	n.cut(far, shop)

	shop.startAfter(0)
	shop.connect().publish("up", "", "u1", "u2")
	shop.stop()
	for _, s := range []*site{hub, shop} {
		check(t, os.CopyFS(filepath.Join(kept, s.name), os.DirFS(s.dir)))
	}
	tap := standIn(t, socket)
	listener, err := tap.Listen(shop.linkKeys(), &quic.Config{EnableDatagrams: true})
	check(t, err)
	hub.startAfter(0)
	fromHub, err := listener.Accept(t.Context())
	check(t, err)
	far.startAfter(0)
	hub.apply(recordedTopology+recordedQueues, false)
	check(t, hub.CapLink(t.Context(), "shop", 50e6, time.Hour))
	client := hub.connect()
	client.publishWith("down", "", recordedHeaders, "waiting", keptLarge)
	client.retain("door", "open")
	check(t, client.trySubscribe("audit.#", true))
	far.connect().publish("across", "", "from afar")

	shop.startAfter(0)
	stop := tapLink(t, kept, fromHub, tap, hub, shop)
	for i, body := range numbered(recordedSmall) {
		client.publish("down", "", body)
		shop.awaitReady("news", 3+i)
	}
	n.until("all is delivered", func() bool { return hasAllRecorded(shop) && shop.sent("hub").Messages+far.sent("shop").Messages == 0 })
	stop()
	checkVariety(t, kept)
	keep(t, kept, filepath.Join(keptLinks, *recordLink+".zip"))
}

// tapLink passes the hub's connection on to the shop, and writes what crosses it to files.
func tapLink(t *testing.T, dir string, fromHub *quic.Conn, tap *quic.Transport, hub, shop *site) (stop func()) {
	toShop, shopStreams := dialAs(tap, hub, shop)
	var running sync.WaitGroup
	for i, name := range []string{"control", "receipts", "data"} {
		hubStream, err := fromHub.AcceptStream(t.Context())
		check(t, err)
		_, err = io.ReadFull(hubStream, make([]byte, 1)) // its purpose
		check(t, err)
		for sender, ends := range map[string][2]*quic.Stream{"hub": {hubStream, shopStreams[i]}, "shop": {shopStreams[i], hubStream}} {
			file, err := os.Create(filepath.Join(dir, fmt.Sprint(sender, ".", name)))
			check(t, err)
			running.Go(func() {
				_, _ = io.Copy(io.MultiWriter(file, ends[1]), ends[0]) // until stop
				if err := file.Close(); err != nil {
					t.Error(err)
				}
			})
		}
	}
	return func() {
		check(t, fromHub.CloseWithError(2, ""))
		check(t, toShop.CloseWithError(2, ""))
		running.Wait()
	}
}

// checkVariety refuses a recording that lacks a kind of frame.
func checkVariety(t *testing.T, dir string) {
	control := split(recorded(t, dir, "hub.control"), func(b []byte) int {
		length, size := binary.Uvarint(b[1:])
		return 1 + size + int(length)
	})
	var batches []byte
	for _, chunk := range split(recorded(t, dir, "hub.data"), func(b []byte) int { return 8 + int(binary.BigEndian.Uint32(b)&0xffffff) }) {
		batches = append(batches, chunk[8:]...)
	}
	for what, stream := range map[string]struct {
		frames [][]byte
		kinds  []byte
	}{
		"control":  {control, []byte{1, 2, 3, 4, 10}},
		"batches":  {laneFrames(batches), []byte{1, 0x81}},
		"receipts": {laneFrames(recorded(t, dir, "hub.receipts")), []byte{2, 4}},
		"answers":  {laneFrames(recorded(t, dir, "shop.receipts")), []byte{2, 3}},
	} {
		for _, kind := range stream.kinds {
			if !slices.ContainsFunc(stream.frames, func(frame []byte) bool { return frame[0] == kind }) {
				t.Fatalf("no frame of kind %d is among the %s", kind, what)
			}
		}
	}
}
