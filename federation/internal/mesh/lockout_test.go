package mesh

import (
	"bufio"
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/transport"
)

func TestUnlistedKeyDoesNotEvictItsNamesake(t *testing.T) {
	simulate(t, describe("hub@"), func(f *fleet) {
		// A second copy of the operator folder makes a second key for one name.
		stale := &fleet{TB: f.TB, wan: f.wan, dir: f.TempDir(), nodes: map[string]*node{}}
		defer stale.stopAll()
		f.must(os.CopyFS(filepath.Join(stale.dir, "operator"), os.DirFS(filepath.Join(f.dir, "operator"))))
		stale.init(pair)
		f.init(pair)
		f.start("hub")
		f.apply("hub", pair)
		f.start("edge")
		f.settle()
		stale.launch("namesake", "edge", Config{})
		time.Sleep(5 * time.Minute)
		f.expectNoDrops()
		if state := stale.linkState("namesake", "hub"); state.Up || !strings.Contains(state.LastError, "another key") {
			f.Errorf("the namesake sees %+v", state)
		}
	})
}

// visit connects to the hub with a site's key and no mesh behind it, and says hello.
func (f *fleet) visit(name string, theirs announcement) (conn *transport.Conn, leave func()) {
	site, err := identity.LoadSite(filepath.Join(f.dir, name))
	f.must(err)
	endpoint, err := transport.Listen(site, f.listen(name, name+":1"))
	f.must(err)
	addresses, err := f.resolve(f.Context(), "hub:1")
	f.must(err)
	conn, err = endpoint.Dial(f.Context(), "hub", addresses[0], time.Second)
	f.must(err)
	_, _ = conn.Control.Write(appendJSONFrame(nil, helloFrame, hello{OldestProtocol: 1, NewestProtocol: 1, Boot: 1, Directory: true, announcement: theirs}))
	return conn, func() { f.must(endpoint.Close()) }
}

func TestRetiredSiteHasNoSay(t *testing.T) {
	simulate(t, describe("hub@ edge old"), func(f *fleet) {
		f.startPair()
		f.apply("hub", pair)
		f.settle()
		conn, leave := f.visit("old", announcement{Version: identity.Ref{Number: 2, Hash: strings.Repeat("0", 64)}})
		defer leave()
		go conn.Serve(transport.Handlers{GossipPacket: func([]byte) {}, GossipStream: func(stream net.Conn) { _ = stream.Close() }})
		// It gossips, and asks for the directory.
		gossip, err := membership.StartGossip(membership.GossipConfig{
			Self:      "old",
			OnLeap:    func() {},
			News:      func() ([][]byte, uint64) { return nil, 0 },
			Relay:     func() bool { return false },
			Links:     func() map[string]membership.Link { return map[string]membership.Link{"hub": conn} },
			OnRecords: func([][]byte, string) { f.Error("the retired site was sent gossip") },
			OnChanged: func(string, uint64) { f.Error("the retired site was sent gossip") },
		})
		f.must(err)
		go gossip.Join(conn.Context(), "hub")
		fetch, _ := membership.NewExchange(membership.NewRecords("old", nil, nil)).Due(membership.Unlimited, false)
		_, _ = conn.Control.Write(appendFrame(nil, directoryFrame, fetch[0]))
		go func() {
			for in := bufio.NewReader(conn.Control); ; {
				if kind, _, err := readFrame(in); err != nil {
					return
				} else if kind == directoryFrame {
					f.Error("the retired site was sent the directory")
				}
			}
		}()
		f.nodes["hub"].SetMetadata("amqp://:5672")
		time.Sleep(time.Minute)
		if status := f.nodes["hub"].Status(); len(status.Problems) > 0 {
			f.Errorf("%+v", status)
		}
		conn.Close(transport.Leaving, "")
		f.must(gossip.Close())
	})
}

func TestOversizedHashBreaksNoOtherLink(t *testing.T) {
	simulate(t, describe("hub@ edge odd"), func(f *fleet) {
		f.startPair()
		theirs := announcement{Linked: true, Version: identity.Ref{Number: 1}}
		empty, err := json.Marshal(hello{Directory: true, announcement: theirs})
		f.must(err)
		theirs.Version.Hash = strings.Repeat("a", maxFrameBytes-len(empty))
		conn, leave := f.visit("odd", theirs)
		defer leave()
		time.Sleep(10 * time.Second)
		if state := f.linkState("hub", "edge"); !state.Up || state.Drops != 0 {
			f.Errorf("%+v", state)
		}
		if err := conn.Err(); err == nil || !strings.Contains(err.Error(), "hash") {
			f.Errorf("the sender was told %v", err)
		}
	})
}

func TestIslandBehindALinkThatCannotWorkGetsTheNextVersion(t *testing.T) {
	source := describe("hub@ spare@ gate@ till", "hub spare", "gate hub", "till gate")
	mistake := strings.Replace(source, `"gate", "hub"`, `"gate", "spare"`, 1)
	simulate(t, source, func(f *fleet) {
		f.change(func() { f.private = map[string]string{"gate:1": "till"} })
		f.start("hub", "gate", "till")
		f.settle()
		f.apply("hub", mistake) // the spare never runs
		f.awaitVersion(time.Second, 2, "gate", "till")
		time.Sleep(10 * time.Minute)
		f.apply("hub", source)
		f.awaitVersion(15*time.Second, 3, "gate", "till")
		f.settle()
	})
}

func TestAddressThatAnswersOnlyProbesDoesNotHideAnother(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		decoy := f.listen("decoy", "decoy:1")
		go func() {
			for packet := make([]byte, 1500); ; {
				n, from, err := decoy.ReadFrom(packet)
				if err != nil {
					return
				}
				if packet[0] == 0x11 {
					packet[0] = 0x12
					_, _ = decoy.WriteTo(packet[:n], from)
				}
			}
		}()
		defer func() { _ = decoy.SetReadDeadline(time.Now()) }()
		f.change(func() { f.slower = map[string]time.Duration{"hub": 10 * time.Millisecond} })
		f.start("hub")
		both := []net.Addr{decoy.LocalAddr(), f.nodes["hub"].socket.LocalAddr()}
		f.launch("edge", "edge", Config{Conn: f.listen("edge", "edge:1"), Resolve: func(context.Context, string) ([]net.Addr, error) { return both, nil }})
		f.within(time.Minute, "the link comes up", f.pairUp)
	})
}

func TestSecondMoveSpreadsAsFastAsTheFirst(t *testing.T) {
	simulate(t, describe("hub@ p@ q@ r@ edge", "hub p", "p q", "q r", "r edge", "edge hub"), func(f *fleet) {
		f.start("hub", "p", "q", "r", "edge")
		for _, address := range []string{"second:1", "third:1", "fourth:1", "fifth:1"} {
			f.settle()
			f.stop("hub")
			f.launch("hub", "hub", Config{Advertise: address})
			f.within(4*time.Second, "the edge follows to "+address, f.pairUp)
		}
	})
}

func TestGoodbyeIsForgottenOnceTheSiteReturns(t *testing.T) {
	simulate(t, describe("x@ y@ b"), func(f *fleet) {
		f.start("x", "y", "b")
		f.settle()
		f.stop("b")
		time.Sleep(time.Second)
		f.cut("x", "b", true)
		f.start("b")
		f.settle()
		f.crash("b")
		time.Sleep(time.Minute)
		if states := []string{f.site("x", "b").State, f.site("y", "b").State}; slices.Contains(states, Left) {
			f.Errorf("a site that crashed is %v", states)
		}
	})
}
