package membership

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// The files in recordings were written by earlier releases, and must never be changed or removed.
const recordings = "../../testdata/links/gossip"

// To add one: go test ./federation/internal/membership -run TestRecordAnew -record NAME
var record = flag.String("record", "", "write a new "+recordings+"/NAME.json")

// recording is east joining west, and then moving and vouching for a ship.
type recording struct {
	Question, Answer []byte   // the two directions of the stream
	Packets          [][]byte // from east
}

var (
	west      = Member{Name: "west", Address: "west:1", Version: identity.Ref{Number: 5, Hash: "aa"}}
	east      = Member{Name: "east", Address: "east:1", Version: identity.Ref{Number: 6, Hash: "bb"}}
	movedEast = Member{Name: "east", Address: "new:1", Version: identity.Ref{Number: 7, Hash: "cc"}}
)

// tapped is a site whose one link notes what crosses it.
type tapped struct {
	*Gossip
	peer func(stream net.Conn) // serves each stream

	mu      sync.Mutex
	sent    recording
	seen    Member
	vouched string
}

func (s *tapped) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *tapped) SendGossip(packet []byte) {
	s.locked(func() { s.sent.Packets = append(s.sent.Packets, packet) })
}

func (s *tapped) OpenGossip() (net.Conn, error) {
	near, far := net.Pipe()
	go s.peer(far)
	return tappedStream{near, s}, nil
}

type tappedStream struct {
	net.Conn
	site *tapped
}

func (c tappedStream) Write(data []byte) (int, error) {
	c.site.locked(func() { c.site.sent.Question = append(c.site.sent.Question, data...) })
	return c.Conn.Write(data)
}

func (c tappedStream) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	c.site.locked(func() { c.site.sent.Answer = append(c.site.sent.Answer, into[:n]...) })
	return n, err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startTapped(t *testing.T, self Member, peer func(net.Conn)) *tapped {
	s := &tapped{peer: peer}
	var err error
	s.Gossip, err = StartGossip(GossipConfig{
		Self: self, Toward: func(string, bool) Hop { return s },
		OnMember: func(m Member) { s.locked(func() { s.seen = m }) },
		OnMoved:  func(site, address string) { s.locked(func() { s.vouched = site + "=" + address }) },
	})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// act has east do what a recording holds.
func (s *tapped) act() (sent recording) {
	s.Join("west")
	time.Sleep(time.Minute)
	s.Describe(movedEast)
	s.Vouch("ship", "sea:1")
	time.Sleep(time.Minute)
	s.locked(func() { sent = s.sent })
	return sent
}

func TestRecordAnew(t *testing.T) {
	if *record == "" {
		t.Skip("-record is not set")
	}
	synctest.Test(t, func(t *testing.T) {
		sent := startTapped(t, east, startTapped(t, west, nil).HandleStream).act()
		check(t, os.MkdirAll(recordings, 0o755))
		file, err := os.OpenFile(filepath.Join(recordings, *record+".json"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		check(t, err)
		check(t, json.NewEncoder(file).Encode(sent))
		check(t, file.Close())
	})
}

func eachRecording(t *testing.T, test func(t *testing.T, r recording)) {
	paths, _ := filepath.Glob(recordings + "/*.json")
	if len(paths) == 0 {
		t.Fatal("no recording is kept")
	}
	for _, path := range paths {
		var r recording
		text, err := os.ReadFile(path)
		check(t, err)
		check(t, json.Unmarshal(text, &r))
		t.Run(filepath.Base(path), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, r) }) })
	}
}

// speak writes one direction of a stream, and reads the other to its end.
func speak(stream net.Conn, recorded []byte) {
	go func() { _, _ = stream.Write(recorded) }()
	_, _ = io.Copy(io.Discard, stream)
	_ = stream.Close()
}

func TestRecordedGossipIsRelayedAndUnderstood(t *testing.T) {
	eachRecording(t, func(t *testing.T, r recording) {
		atWest := startTapped(t, west, nil)
		hub := startTapped(t, Member{Name: "hub"}, atWest.HandleStream)
		near, far := net.Pipe()
		go hub.HandleStream(far)
		speak(near, r.Question)
		synctest.Wait()
		if atWest.seen != east {
			t.Errorf("from the stream, west has %+v", atWest.seen)
		}
		for _, packet := range r.Packets {
			hub.HandlePacket(packet)
		}
		oneHopLess := func(in, out []byte) bool { return out[0] == in[0]-1 && bytes.Equal(in[1:], out[1:]) }
		if !oneHopLess(r.Question, hub.sent.Question) || !slices.EqualFunc(r.Packets, hub.sent.Packets, oneHopLess) {
			t.Errorf("the hub passed on %q", hub.sent)
		}
		for _, packet := range hub.sent.Packets {
			atWest.HandlePacket(packet)
		}
		synctest.Wait()
		if atWest.seen != movedEast || atWest.vouched != "ship=sea:1" {
			t.Errorf("from the packets, west has %+v and %q", atWest.seen, atWest.vouched)
		}
	})
}

func TestGossipIsAddressedAsRecorded(t *testing.T) {
	eachRecording(t, func(t *testing.T, r recording) {
		atEast := startTapped(t, east, func(stream net.Conn) { speak(stream, r.Answer) })
		sent, envelopeBytes := atEast.act(), 2+len("west")
		if !bytes.HasPrefix(sent.Question, r.Question[:envelopeBytes]) || !bytes.HasPrefix(sent.Packets[0], r.Packets[0][:envelopeBytes]) {
			t.Errorf("east sent %q", sent)
		}
		if synctest.Wait(); atEast.seen != west {
			t.Errorf("from the answer, east has %+v", atEast.seen)
		}
	})
}
