package federation

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// The far site has no address, so nothing is dialled.
const aloneTopology = `
network = "alone"
[site.near]
address = "127.0.0.1:7410"
[site.far]
[[exchange]]
name = "news"
type = "topic"
[[federation]]
name = "brief"
exchange = "news"
from = "near"
to = "far"
backlog = { max_age = "1m" }
`

// fillableDisk is the operating system's disk, with free space that a test can take away.
type fillableDisk struct{ full atomic.Bool }

type sizedFile struct{ *os.File }

func (f sizedFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

func (*fillableDisk) Lock(string) (io.Closer, error)              { return io.NopCloser(nil), nil }
func (*fillableDisk) List(string) ([]string, error)               { return nil, nil }
func (*fillableDisk) Remove(path string) error                    { return os.Remove(path) }
func (*fillableDisk) Rename(from, to string) error                { return os.Rename(from, to) }
func (*fillableDisk) SyncDir(string) error                        { return nil }
func (*fillableDisk) IndexFile(path string) (string, bool)        { return path, false }
func (*fillableDisk) ChangeIndex(_ string, do func() error) error { return do() }

func (*fillableDisk) Open(path string, _ bool) (store.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	return sizedFile{file}, err
}

func (d *fillableDisk) Space(string) (freeBytes, totalBytes int64, err error) {
	if d.full.Load() {
		return 0, 1 << 40, nil
	}
	return 1 << 40, 1 << 40, nil
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	ticker, limit := time.NewTicker(5*time.Millisecond), time.After(20*time.Second)
	defer ticker.Stop()
	for !done() {
		select {
		case <-ticker.C:
		case <-limit:
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestBacklogsStillShrinkWhileTheDiskIsFull(t *testing.T) {
	parsed, problems := topology.Parse("alone.toml", []byte(aloneTopology))
	if parsed == nil {
		t.Fatal(problems)
	}
	out, disk := filepath.Join(t.TempDir(), "sites"), &fillableDisk{}
	if _, err := Init(parsed, out); err != nil {
		t.Fatal(err)
	}
	disk.full.Store(true)
	kept, err := store.Open(t.TempDir(), store.Options{Disk: disk})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = kept.Close() }()

	var sender Lanes
	var receiver countingReceiver
	member, err := Join(Config{
		Dir: filepath.Join(out, "near"), Store: kept,
		Listen:     func(topology.Site) (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") },
		OnTopology: func(_ *store.Tx, l Lanes, _ *topology.Topology, _ *topology.SiteConfig) { sender = l },
		OnChange:   func(*store.Tx) {}, Receiver: &receiver,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = member.Close() }()

	kept.Update(func(tx *store.Tx) {
		body := tx.Write([]byte("message"))
		sender.Send(tx, "brief", []string{"far"}, "", body, tx.Now()-time.Hour)
		sender.Send(tx, "other", []string{"near", "retired"}, "", body, tx.Now())
	})
	waitFor(t, "the retired site's message to be released", func() bool { return receiver.released.Load() == 1 })
	waitFor(t, "the old message to expire", func() bool { return member.Status().Backlogs[0].Lanes[0].Skipped == 1 })
	if receiver.delivered.Load() != 0 {
		t.Error("a message was copied to a queue while the disk was full")
	}
	disk.full.Store(false)
	waitFor(t, "the delivery within the site", func() bool { return receiver.delivered.Load() == 1 })
}

// countingReceiver takes every message, and counts them.
type countingReceiver struct{ delivered, released atomic.Int32 }

func (r *countingReceiver) Deliver(*store.Tx, Delivery) bool            { return r.delivered.Add(1) > 0 }
func (r *countingReceiver) Release(*store.Tx, Delivery) bool            { return r.released.Add(1) > 0 }
func (*countingReceiver) Probe(*store.Tx, Delivery) Finding             { return Finding{} }
func (*countingReceiver) IsWork(Delivery) bool                          { return false }
func (*countingReceiver) Dropped(*store.Tx, string, string, store.Body) {}
func (*countingReceiver) Subject([]byte) string                         { return "" }
