package notary

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
)

var signedAt = time.Unix(1_800_000_000, 0)

func at(site, peer string) *Notary {
	return &Notary{Signer: signingtest.Signer(site, "a", "d"), Site: site, Peer: peer, Clock: func() time.Time { return signedAt }}
}

// signedFrame is a batch from a with pieces of 3,000 bytes: all of them for d, and every other one for e.
func signedFrame(pieces int) []byte {
	batch := wire.Batch{Stream: wire.Stream{Origin: "a", Lane: "up", Epoch: 7}, Ranges: []wire.Range{{To: "d"}, {To: "e"}}}
	for i := range pieces {
		batch.Pieces = append(batch.Pieces, wire.Piece{Mark: wire.NewMark(uint64(i), 5, false), Data: bytes.Repeat([]byte{byte(i)}, 3000)})
		if batch.Ranges[0].Add(wire.Stride, 1); i%2 == 1 {
			batch.Ranges[1].Add(wire.Stride, 2)
		}
	}
	batch.Ranges[0].Own, batch.Ranges[1].Own = true, true
	at("a", "r").SignBatch(&batch)
	return batch.Append(nil)
}

func receive(t testing.TB, n *Notary, frame []byte) *wire.Batch {
	batch := new(wire.Batch)
	if err := batch.Decode(frame); err != nil {
		t.Fatal(err)
	}
	n.VerifyBatch(batch)
	return batch
}

// Relays keep signatures on disk, so what is signed may never change.
func TestWhatIsSignedIsFixed(t *testing.T) {
	receipts := []wire.Receipt{{Stream: wire.Stream{Origin: "a", Lane: "up", Epoch: 7}, To: "d", Acked: wire.Progress{Position: wire.Stride, Tag: 6}, Trust: wire.Trust{Own: true}}}
	at("d", "r").SignReceipts(receipts)
	hash := signing.Hash(wire.AppendReceipts(signedFrame(20), receipts))
	if got := hex.EncodeToString(hash[:8]); got != "615b492ef52ddbd8" {
		t.Errorf("the bytes now hash to %s", got)
	}
}

func TestAnySegmentCanBePassedOnAlone(t *testing.T) {
	frame := signedFrame(40)
	segments := len(receive(t, at("r", "a"), frame).Ranges)
	if segments < 10 {
		t.Fatalf("there are only %d segments", segments)
	}
	for i := range segments {
		batch := receive(t, at("r", "a"), frame)
		batch.Ranges = batch.Ranges[i : i+1]
		at("r", "d").SignBatch(batch)
		if !receive(t, at("d", "r"), batch.Append(nil)).Ranges[0].Verified {
			t.Errorf("segment %d is not verified", i)
		}
	}
}

func TestTrueNodesDoNotCoverAnAlteredSegment(t *testing.T) {
	batch := receive(t, at("r", "a"), signedFrame(40)) // which fills in every node
	batch.Pieces[0].Data[0]++
	if receive(t, at("d", "r"), batch.Append(nil)).Ranges[0].Verified {
		t.Error("it is verified")
	}
}

func TestAWaitIsLimitedOnlyByClocksThatCanBeRight(t *testing.T) {
	const claimed = 5 * time.Hour
	for since, want := range map[time.Duration]time.Duration{time.Hour: time.Hour + clockAllowance, 9 * time.Hour: claimed, -time.Hour: claimed} {
		n := at("d", "r")
		n.Clock = func() time.Time { return signedAt.Add(since) }
		batch := receive(t, n, signedFrame(2))
		batch.Ranges[0].Waited = claimed
		if n.LimitWaits(batch); batch.Ranges[0].Waited != want {
			t.Errorf("%v after the signature, the wait is %v", since, batch.Ranges[0].Waited)
		}
	}
}

func FuzzVerify(f *testing.F) {
	describe := func(batch *wire.Batch) map[string]bool {
		verified := map[string]bool{}
		for _, span := range batch.Ranges {
			text := fmt.Sprint(batch.Stream, span.To, span.Previous, span.PreviousDone, span.From, span.FromTag, span.Through)
			for position, index := range span.Items {
				text += fmt.Sprint(position, batch.Pieces[index].Mark, batch.Pieces[index].Age, signing.Hash(batch.Pieces[index].Data))
			}
			if span.Verified {
				verified[text] = true
			}
		}
		return verified
	}
	n, frame := at("d", "r"), signedFrame(2)
	truth := describe(receive(f, n, frame))
	f.Add(frame)
	f.Fuzz(func(t *testing.T, data []byte) {
		var batch, again wire.Batch
		if batch.Decode(data) != nil {
			return
		}
		if err := again.Decode(batch.Append(nil)); err != nil || !reflect.DeepEqual(again.Pieces, batch.Pieces) {
			t.Fatalf("it does not survive being sent on: %v", err)
		}
		n.VerifyBatch(&batch)
		for text := range describe(&batch) {
			if !truth[text] {
				t.Fatalf("verified, but never signed: %s", text)
			}
		}
	})
}
