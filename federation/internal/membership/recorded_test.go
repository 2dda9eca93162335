package membership

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// recording is east joining west, and then gossiping unsigned addresses. It was written by an earlier release, and must never be changed.
type recording struct {
	Question, Answer []byte   // the two directions of the stream
	Packets          [][]byte // from east
}

func readRecording(t *testing.T) (r recording) {
	text, err := os.ReadFile("../../testdata/links/gossip/protocol1.json")
	check(t, err)
	check(t, json.Unmarshal(text, &r))
	return r
}

// speak writes one direction of a stream, and returns the other.
func speak(stream net.Conn, recorded []byte) []byte {
	go func() { _, _ = stream.Write(recorded) }()
	heard, _ := io.ReadAll(stream)
	_ = stream.Close()
	return heard
}

// replay is a link to a neighbour that answers from a recording.
type replay struct {
	answer []byte
	asked  chan []byte
}

func (replay) SendGossip([]byte) {}

func (r replay) OpenGossip() (net.Conn, error) {
	near, far := net.Pipe()
	go func() { r.asked <- speak(far, r.answer) }()
	return near, nil
}

func TestARecordedJoinIsAnsweredAndItsUnsignedAddressesIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, west := readRecording(t), startGossiper(t, "west")
		near, far := net.Pipe()
		go west.HandleStream("east", far)
		answer := speak(near, r.Question)
		for _, packet := range r.Packets {
			west.HandlePacket("east", packet)
		}
		time.Sleep(time.Minute)
		west.locked(func() {
			if !bytes.Contains(answer, []byte("west")) || west.serf.NumNodes() != 2 || len(west.rumours)+len(west.inJoins)+len(west.changed) > 0 {
				t.Errorf("west answered %q, and heard %q", answer, west.rumours)
			}
		})
	})
}

func TestAJoinIsAddressedAsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, east := readRecording(t), startGossiper(t, "east")
		west := replay{r.Answer, make(chan []byte, joinAttempts)}
		east.locked(func() { east.links["west"] = west })
		east.Join(t.Context(), "west")
		if asked := <-west.asked; !bytes.HasPrefix(asked, r.Question[:2+len("west")]) || east.serf.NumNodes() != 2 {
			t.Errorf("east sent %q", asked)
		}
	})
}

// Sites keep address records on disk, so every later release must read this one.
func TestARecordedAddressRecordIsRead(t *testing.T) {
	encoded, err := hex.DecodeString("01036875622081d7c4d52b613d2507e37c9305b58851629e6bfc8c47ef2bd608e7f29de3b8caac02056875623a320c616d71703a2f2f3a353637328ab395fccf6cf0cbea5807b560dacb8a1ac4fddbeae5c442566ba64c82a917bac1adb129c4b9734f0b72bfbe8b85c77ec150d452f2e6fdc64bd321a38c21b700")
	check(t, err)
	r, err := decodeRecord(encoded)
	check(t, err)
	if body, signature := r.signedParts(); r.Site != "hub" || r.stamp.sequence != 300 || r.Address != "hub:2" || r.Metadata != "amqp://:5672" || !identity.SignedAddresses(r.key, body, signature) {
		t.Errorf("read %+v", r)
	}
}
