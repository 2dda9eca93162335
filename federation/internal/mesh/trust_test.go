package mesh

import (
	"bufio"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/transport"
)

func (f *fleet) operator() *identity.Operator {
	operator, err := identity.OpenOperator(filepath.Join(f.dir, "operator"))
	f.must(err)
	return operator
}

func (f *fleet) held(at string) []byte { return f.nodes[at].Latest().Bytes() }

// copyOperator returns a fleet that signs with a copy of the operator's folder as it is now.
func (f *fleet) copyOperator() *fleet {
	other := &fleet{TB: f.TB, wan: f.wan, dir: f.TempDir(), nodes: f.nodes}
	f.must(os.CopyFS(filepath.Join(other.dir, "operator"), os.DirFS(filepath.Join(f.dir, "operator"))))
	return other
}

// rekey gives a running site a new key, in the folder of that name.
func (f *fleet) rekey(at, site, folder string) {
	signed, err := f.operator().ReplaceSiteKey(site, f.held(at), filepath.Join(f.dir, folder))
	f.must(err)
	_, err = f.nodes[at].Apply(f.Context(), signed)
	f.must(err)
}

func TestSiteAwayForMonthsOutlastsEveryKey(t *testing.T) {
	source := describe("hub@ edge away")
	simulate(t, source, func(f *fleet) {
		f.start("hub", "edge", "away")
		f.settle()
		f.stop("away")
		for _, folder := range []string{"hub2", "hub3"} {
			f.must(f.operator().ReplaceKey(f.held("hub")))
			f.apply("hub", source)
			f.rekey("hub", "hub", folder)
			f.settle()
			f.expectSteady("hub", "edge")
			if !f.reports("edge", RekeyUnfinished) {
				f.Error("the old key is not reported")
			}
			f.stop("hub")
			f.launch("hub", folder, Config{})
			f.settle()
			f.must(f.operator().RevokeSite("hub", f.held("hub"), true))
			f.apply("hub", source)
			f.settle()
		}
		f.stopAll()
		time.Sleep(200 * 24 * time.Hour)
		f.launch("hub", "hub3", Config{})
		f.start("edge", "away")
		f.settle()
		if f.version("away") != 7 || !f.up("hub", "away") || f.reportsAnywhere(RekeyUnfinished) || f.reportsAnywhere(SiteRevoked) {
			f.Errorf("%+v", f.nodes["away"].Status())
		}
	})
}

func TestNewKeyTakesTheLinkFromTheOldOne(t *testing.T) {
	simulate(t, pair, func(f *fleet) {
		f.startPair()
		f.rekey("hub", "edge", "fresh")
		f.launch("fresh", "fresh", Config{})
		time.Sleep(5 * time.Minute)
		if f.expectSteady("fresh", "hub"); f.link("edge", "hub") != nil {
			f.Error("the old key has a link")
		}
	})
}

func TestStolenOperatorKeyIsUselessOnceReplaced(t *testing.T) {
	source, grown := describe("hub@ edge"), describe("hub@ edge spy")
	simulate(t, source, func(f *fleet) {
		f.startPair()
		thief := f.copyOperator()
		f.cut("hub", "edge", true)
		for range 3 {
			thief.apply("edge", source)
		}
		forged := thief.sign("edge", source)
		f.must(f.operator().ReplaceKey(f.held("hub")))
		f.apply("hub", source)
		f.cut("hub", "edge", false)
		f.within(time.Minute, "the misled site takes the lower number", func() bool { return f.version("edge") == 2 })
		if _, err := f.nodes["edge"].Apply(f.Context(), forged); !errors.Is(err, identity.ErrReplaced) {
			f.Errorf("a later version from the old key: %v", err)
		}
		thief.init(grown)
		thief.start("spy")
		time.Sleep(time.Minute)
		if f.nodes["spy"].Latest().Number != 0 || !strings.Contains(f.linkState("spy", "hub").LastError, "replaced") {
			f.Errorf("a site that the old key made: %+v", f.nodes["spy"].Status())
		}
	})
}

func TestNoRivalOrRollbackReadmitsARevokedSite(t *testing.T) {
	source := describe("east@ west@ far@ stolen", "east west", "west far", "stolen east", "stolen far")
	simulate(t, source, func(f *fleet) {
		f.start("east", "west", "far", "stolen")
		f.settle()
		unaware := f.copyOperator()
		f.cut("east", "*", true)
		f.must(f.operator().RevokeSite("stolen", f.held("east"), false))
		f.apply("east", source)
		f.within(100*time.Millisecond, "the link closes", func() bool { return f.link("east", "stolen") == nil })
		unaware.apply("west", source)
		unaware.apply("west", source)
		f.cut("east", "*", false)
		f.within(time.Minute, "the rival wins, and the revocation spreads", func() bool { return f.version("east") == 3 && f.down("far", "stolen") })

		for _, site := range []string{"east", "far"} {
			f.stop(site)
			f.start(site)
		}
		unaware.apply("west", source)
		time.Sleep(2 * time.Minute)
		if !f.down("east", "stolen") || !f.down("far", "stolen") || f.version("stolen") != 3 || f.version("far") != 4 || !f.reports("far", SiteRevoked) {
			f.Errorf("%+v", f.nodes["stolen"].Status())
		}
		f.rekey("west", "stolen", "replacement")
		f.launch("replacement", "replacement", Config{})
		f.within(10*time.Second, "a new key brings the site back", func() bool { return f.link("replacement", "far") != nil })
	})
}

// misbehave connects to the hub as a site, and sends some frames.
func (f *fleet) misbehave(site string, theirs announcement, frames []byte) (leave func()) {
	conn, leave := f.visit(site, theirs)
	go conn.Serve(transport.Handlers{GossipPacket: func([]byte) {}, GossipStream: func(stream net.Conn) { _ = stream.Close() }})
	go func() {
		for in, err := bufio.NewReader(conn.Control), error(nil); err == nil; {
			_, _, err = readFrame(in)
		}
	}()
	_, _ = conn.Control.Write(frames)
	time.Sleep(8 * time.Second)
	return leave
}

func TestSiteBringsBackNoOldTopologyAndRevokesNoOne(t *testing.T) {
	t.Run("edge", func(t *testing.T) { bringsBackNothing(t, describe("hub@ edge stolen")) })
	t.Run("relay", func(t *testing.T) { bringsBackNothing(t, describe("hub@ edge stolen@", "edge hub", "stolen hub")) })
}

func bringsBackNothing(t *testing.T, source string) {
	simulate(t, source, func(f *fleet) {
		f.startPair()
		old := f.held("hub")
		newest := f.apply("hub", source)
		forged := identity.Revocations{{Key: newest.KeysOf("edge")[0], Signature: make([]byte, 64)}}
		defer f.misbehave("stolen", announcement{Version: identity.Ref{KeyGeneration: 9, Number: 99}, Revoked: forged}, appendFrame(nil, versionFrame, old))()
		if f.expectSteady("hub", "edge"); f.nodes["hub"].Latest() != newest {
			f.Error("the hub changed its version")
		}
	})
}

func TestEdgeForgesNoLinkRecordAndCutsNoOneOff(t *testing.T) {
	simulate(t, strings.Replace(describe("hub@ edge stolen@", "edge hub", "stolen hub", "stolen edge"), `"stolen:1"`, "\"stolen:1\"\nrelay = false", 1), func(f *fleet) {
		f.startPair()
		var frames []byte
		for _, origin := range []string{"edge", "stolen"} {
			table := linkstate.NewTable(origin, 1)
			table.Publish(identity.Ref{}, []linkstate.Neighbour{{Name: "hub"}, {Name: "edge", Start: 1, Rank: linkstate.Incumbent}}, true)
			for number := range uint64(50) {
				table.Publish(identity.Ref{Number: number % 2}, table.Records()[origin].Neighbours, true)
			}
			frames = appendFrame(frames, recordFrame, table.Records()[origin].Bytes())
		}
		defer f.misbehave("stolen", announcement{Linked: true, Version: f.nodes["hub"].Latest().Ref()}, frames)()
		f.expectSteady("hub", "edge")
		hub := f.nodes["hub"]
		hub.mu.Lock()
		records := hub.table.Records()
		hub.mu.Unlock()
		if records["edge"] != nil && records["edge"].Stamp.Boot == 1 || records["stolen"] == nil || !f.reports("hub", SiteCloned) {
			f.Errorf("only its own record may count, and only as an alert: %+v", records)
		}
	})
}

func TestRelayCanHaveASiteHeldApartUntilItIsRevoked(t *testing.T) {
	source := describe("hub@ edge stolen@", "edge hub", "stolen hub", "stolen edge")
	simulate(t, source, func(f *fleet) {
		f.startPair()
		table := linkstate.NewTable("stolen", 1)
		table.Publish(identity.Ref{}, []linkstate.Neighbour{{Name: "edge", Start: 1, Rank: linkstate.Incumbent}, {Name: "hub"}}, true)
		frames := appendFrame(nil, recordFrame, table.Records()["stolen"].Bytes())
		defer f.misbehave("stolen", announcement{Linked: true, Version: f.nodes["hub"].Latest().Ref()}, frames)()
		if !f.down("hub", "edge") || !f.reports("hub", SiteCloned) {
			f.Errorf("%+v", f.nodes["hub"].Status())
		}
		f.must(f.operator().RevokeSite("stolen", f.held("hub"), false))
		f.apply("hub", source)
		f.within(10*time.Second, "the site is back", f.pairUp)
	})
}

func TestWrongClockIsReportedAndLocksNoOneOut(t *testing.T) {
	simulate(t, describe("hub@ edge", "edge hub metered=true"), func(f *fleet) {
		var offset atomic.Int64
		offset.Store(int64(time.Until(time.Unix(0, 0))))
		f.start("hub")
		f.launch("edge", "edge", Config{Clock: func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }})
		for _, next := range []time.Duration{0, -24 * time.Hour, 0} {
			skewed := offset.Load() != 0
			f.within(70*time.Second, "both ends know", func() bool {
				return f.pairUp() && f.reports("hub", ClockSkew) == skewed && f.reports("edge", ClockSkew) == skewed
			})
			offset.Store(int64(next))
		}
		f.expectNoDrops()
	})
}
