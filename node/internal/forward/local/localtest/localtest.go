// Package localtest gives a test of one part of the forwarder a real store, vhosts and lanes, without the other parts.
package localtest

import (
	"log/slog"
	"net"
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Start runs the site "hub" of a topology on a loopback port until the test ends. The other sites must have no address.
func Start(t testing.TB, source string) *local.Site {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	network, problems := topology.Parse("test", []byte(source))
	if network == nil {
		t.Fatal(problems)
	}
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	_, err := federation.Init(network, dir)
	check(err)
	log, err := store.Open(filepath.Join(dir, "data"), store.Options{})
	check(err)
	t.Cleanup(func() { _ = log.Close() })
	core, err := vhosts.Open(log, logger, vhosts.Hooks{})
	check(err)
	t.Cleanup(func() { log.Update(core.Stop) })
	here := local.New(log, core, new(acl.Binders), logger)
	member, err := federation.Join(federation.Config{
		Dir: filepath.Join(dir, "hub"), Store: log,
		Listen: func(topology.Site) (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") },
		OnTopology: func(_ *store.Tx, lanes federation.Lanes, t *topology.Topology, config *topology.SiteConfig) {
			here.Adopt(lanes, t, config)
		},
		OnChange: func(*store.Tx) {}, Receiver: idle{},
	})
	check(err)
	t.Cleanup(func() { _ = member.Close() })
	return here
}

// idle is the receiver of a site with no link, to which nothing arrives. Its own signals still replace each other.
type idle struct{}

func (idle) Deliver(*store.Tx, federation.Delivery) bool             { return true }
func (idle) Probe(*store.Tx, federation.Delivery) federation.Finding { return federation.Finding{} }
func (idle) Release(*store.Tx, federation.Delivery) bool             { return false }
func (idle) IsWork(federation.Delivery) bool                         { return false }
func (idle) Dropped(*store.Tx, string, string, store.Body)           {}
func (idle) Subject([]byte) string                                   { return "" }
