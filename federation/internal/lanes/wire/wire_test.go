package wire

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	sampleStream = Stream{Origin: "edge", Lane: "sales", Epoch: 77}
	sampleBatch  = Batch{
		Stream: sampleStream, Priority: 1, TopologyVersion: 3, Via: []string{"hub"},
		Pieces: []Piece{{Mark: 10, Age: time.Second, Data: []byte("one")}, {Mark: 14, Data: []byte("two")}},
		Ranges: []Range{
			{To: "dc", Attempt: 2, Previous: Ending{5, 9 * Stride}, PreviousDone: true, Floor: Progress{Position: 2 * Stride, Missed: 1, Damaged: 0},
				From: 3 * Stride, Through: 6 * Stride, Runs: []Run{{Stride, 1, 2}}},
			{To: "ship", Attempt: 4},
		},
	}
	sampleReceipts = []Receipt{{Stream: sampleStream, To: "dc", Attempt: 2, Verdict: Wait, Held: 4*Stride - 1, Acked: Progress{Position: 3 * Stride, Missed: 1, Damaged: 2}, CreditBytes: 300}}
)

// Neighbouring releases read these bytes, so they must never change.
const (
	batchHex = "0465646765" + "0573616c6573" + "4d" + "01" + "03" + "0103687562" +
		"02" + "0ae807036f6e65" + "04000374776f" +
		"02" + "026463" + "02" + "050901" + "020100" + "808004" + "80800c" + "01" + "8080040102" +
		"0473686970" + "04" + "000000" + "000000" + "00" + "00" + "00"
	receiptsHex = "01" + "0465646765" + "0573616c6573" + "4d" + "026463" + "02" + "02" + "ffff0f" + "030102" + "ac02"
)

func TestFormatIsFixedAndLeavesRoomToGrow(t *testing.T) {
	encoded := sampleBatch.Append(nil)
	if got := hex.EncodeToString(encoded); got != batchHex {
		t.Errorf("batch:\n got %s\nwant %s", got, batchHex)
	}
	var batch Batch
	if err := batch.Decode(append(encoded, "\x00\x00\x00"+"\x00\x00\x00\x00\x00later"...)); err != nil || !reflect.DeepEqual(batch, sampleBatch) {
		t.Errorf("decoded %+v, %v", batch, err)
	}
	encoded = AppendReceipts(nil, sampleReceipts)
	if got := hex.EncodeToString(encoded); got != receiptsHex {
		t.Errorf("receipts:\n got %s\nwant %s", got, receiptsHex)
	}
	if receipts, err := DecodeReceipts(nil, append(encoded, "\x00\x00\x00later"...)); err != nil || !reflect.DeepEqual(receipts, sampleReceipts) {
		t.Errorf("decoded %+v, %v", receipts, err)
	}
}

func TestTagsFollowTheFieldsThatEveryReleaseReads(t *testing.T) {
	batch, receipts := sampleBatch, slices.Clone(sampleReceipts)
	batch.Ranges = slices.Clone(batch.Ranges)
	batch.Ranges[0].Floor.Tag, receipts[0].Acked.Tag, receipts[0].HeldTag = 7, 8, 9
	var decoded Batch
	if encoded := batch.Append(nil); hex.EncodeToString(encoded) != batchHex+"07" || decoded.Decode(encoded) != nil || !reflect.DeepEqual(decoded, batch) {
		t.Errorf("the batch %x was read as %+v", encoded, decoded)
	}
	batch.Ranges[0].Floor.Tag, batch.BuiltAt = 0, 5*time.Millisecond
	if encoded := batch.Append(nil); hex.EncodeToString(encoded) != batchHex+"000005" || decoded.Decode(encoded) != nil || !reflect.DeepEqual(decoded, batch) {
		t.Errorf("the batch %x, with its time, was read as %+v", encoded, decoded)
	}
	encoded := AppendReceipts(nil, receipts)
	if got, err := DecodeReceipts(nil, encoded); hex.EncodeToString(encoded) != receiptsHex+"0809" || err != nil || !reflect.DeepEqual(got, receipts) {
		t.Errorf("the receipts %x were read as %+v, %v", encoded, got, err)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	encoded := sampleBatch.Append(nil)
	for length := range encoded {
		if new(Batch).Decode(encoded[:length]) == nil {
			t.Errorf("a batch cut to %d bytes was accepted", length)
		}
	}
}

func frame(kind Kind, content []byte) []byte {
	return EndFrame(append(StartFrame(nil, kind), content...))
}

func TestFramesAreDecompressedAndUnknownKindsSkipped(t *testing.T) {
	content := bytes.Repeat([]byte("telemetry "), 1000)
	packed, err := Compress(nil, frame(KindBatch, content), Quick)
	if err != nil || len(packed) > len(content)/10 {
		t.Fatalf("compressed to %d bytes, %v", len(packed), err)
	}
	frames := NewFrameReader(bytes.NewReader(slices.Concat(frame(99, []byte("new")), packed, frame(KindBatch, content))))
	for range 2 {
		if got, err := frames.Next(KindBatch); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("read %d bytes, %v", len(got), err)
		}
	}
}

func TestWholeFramesAreOpened(t *testing.T) {
	var frames FrameReader
	plain := frame(KindBatch, []byte("telemetry"))
	packed, _ := Compress(nil, plain, Quick)
	for _, input := range [][]byte{plain, packed} {
		if got, found, err := frames.Open(input, KindBatch); !found || string(got) != "telemetry" {
			t.Errorf("opened %q, %v", got, err)
		}
		for length := range input {
			if _, found, err := frames.Open(input[:length], KindBatch); found || err == nil {
				t.Errorf("a frame cut to %d bytes was accepted", length)
			}
		}
	}
	if _, found, err := frames.Open(frame(99, nil), KindBatch); found || err != nil {
		t.Errorf("an unknown kind was not skipped: %v", err)
	}
}

func TestOversizedFramesAreRefused(t *testing.T) {
	huge := frame(KindBatch, make([]byte, maxFrameBytes+1))
	packed, _ := Compress(nil, huge, Quick)
	for name, input := range map[string][]byte{"limit": huge[:headerBytes], "decompress": packed} {
		if _, err := NewFrameReader(bytes.NewReader(input)).Next(KindBatch); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sampleBatch.Append(nil))
	f.Add(AppendReceipts(nil, sampleReceipts))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = DecodeReceipts(nil, data)
		var batch Batch
		if batch.Decode(data) != nil {
			return
		}
		for _, span := range batch.Ranges {
			last := span.From
			for position, piece := range span.Items {
				if position <= last || position > span.Through || piece < 0 || piece >= len(batch.Pieces) {
					t.Fatalf("claim %+v lists piece %d at %d", span, piece, position)
				}
				last = position
			}
		}
	})
}
