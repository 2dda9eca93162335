package mesh

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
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
	if err := conn.Err(); !conn.OverTCP() || transport.CodeOf(err) != transport.Refused || f.nodes["edge"].Latest().Number != 1 {
		t.Errorf("the link ended with %v, and the edge has version %d", err, f.nodes["edge"].Latest().Number)
	}
}

func TestRevocationInAnUnreadableVersionCounts(t *testing.T) {
	source := describe("hub@ edge stolen")
	simulate(t, source, func(f *fleet) {
		f.start("hub", "edge", "stolen")
		f.settle()
		key, err := os.ReadFile(filepath.Join(f.dir, "operator", "operator.key"))
		f.must(err)
		f.must(f.operator().RevokeSite("stolen", f.held("edge"), false))
		// The edge plays a later release, which can read what the hub cannot.
		future := resign(f, key, f.sign("edge", source+"# marker\n"), "# marker", "teleport = true")
		_, err = f.link("edge", "hub").session.conn.Control.Write(appendFrame(nil, versionFrame, future))
		f.must(err)
		f.within(time.Second, "the link closes", func() bool { return f.down("hub", "stolen") })
		time.Sleep(time.Second)
		f.stop("hub")
		f.start("hub")
		time.Sleep(2 * time.Minute)
		if !f.down("hub", "stolen") || !f.up("hub", "edge") || !f.reports("hub", SiteRevoked) {
			f.Errorf("%+v", f.nodes["hub"].Status())
		}
	})
}

// stallingDisk is the system's, but no fsync ends while it is stalled.
type stallingDisk struct {
	store.Disk
	stalled atomic.Bool
}

type stallingFile struct {
	store.File
	disk *stallingDisk
}

func (d *stallingDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	return stallingFile{file, d}, err
}

func (f stallingFile) Sync() error {
	for f.disk.stalled.Load() {
		time.Sleep(time.Second)
	}
	return f.File.Sync()
}

func TestRevocationDoesNotWaitForTheDisk(t *testing.T) {
	source := describe("hub@ edge stolen")
	simulate(t, source, func(f *fleet) {
		disk := &stallingDisk{Disk: store.OSDisk()}
		f.start("edge", "stolen")
		f.disk = disk
		f.start("hub")
		f.settle()
		disk.stalled.Store(true)
		defer disk.stalled.Store(false)
		f.must(f.operator().RevokeSite("stolen", f.held("edge"), false))
		f.apply("edge", source)
		f.within(time.Second, "the link closes", func() bool { return f.down("hub", "stolen") })
		f.expectSteady("hub", "edge")
	})
}

// The relay is sent no version, so it has none to pass on.
func TestSiteBehindARevokedRelayHearsOfIt(t *testing.T) {
	source := describe("hub@ stolen@ edge", "hub stolen", "stolen edge")
	simulate(t, source, func(f *fleet) {
		f.start("hub", "stolen", "edge")
		f.settle()
		f.must(f.operator().RevokeSite("stolen", f.held("hub"), false))
		f.apply("hub", source)
		f.within(6*time.Minute, "the edge lets the relay go", func() bool { return f.version("edge") == 2 && f.down("edge", "stolen") })
		f.apply("hub", describe("hub@ edge"))
		f.within(15*time.Second, "the edge takes its new link", f.pairUp)
		if f.nodes["stolen"].Latest().Number != 1 {
			f.Error("the relay was sent a version")
		}
	})
}
