package wire

import (
	"bytes"
	"fmt"
	"testing"
	"time"
)

func readingBatch(lane string, number uint64, messages ...string) *Batch {
	b := &Batch{Stream: Stream{"edge", lane, 1 << 60}, BuiltAt: time.Duration(number) * time.Second}
	span := Range{To: "hub", Attempt: 1, From: number * Stride, Through: number * Stride}
	for i, message := range messages {
		b.Pieces = append(b.Pieces, Piece{Mark: NewMark(number+uint64(i), number*7919, false), Data: []byte(message)})
		span.Add(Stride, 1)
	}
	b.Ranges = []Range{span}
	return b
}

// predictedLink checks that each predicted frame is read as the plain one would be.
type predictedLink struct {
	*testing.T
	predictor Predictor
	reader    FrameReader
	now       time.Time
}

// send returns the size of the frame, or 0 if the batch got no history.
func (l *predictedLink) send(b *Batch) int {
	l.Helper()
	frame, ok := l.predictor.AppendBatch(nil, b, l.now)
	if !ok {
		return 0
	}
	if content, _, err := l.reader.Open(frame, KindBatch); err != nil || !bytes.Equal(content, b.Append(nil)) || !l.reader.WasPredicted() {
		l.Fatalf("%+v came as %x (%v)", b, content, err)
	}
	return len(frame)
}

func TestAHistoryServesOneLaneOfOneOriginUnderOneTopology(t *testing.T) {
	const secret = `{"password":"correct horse battery staple"}`
	for name, change := range map[string]func(*Batch){
		"lane":     func(b *Batch) { b.Lane = "sales@other" },
		"origin":   func(b *Batch) { b.Origin = "shop" },
		"topology": func(b *Batch) { b.TopologyVersion++ },
	} {
		guess := readingBatch("sales", 2, secret)
		change(guess)
		fresh, used := predictedLink{T: t}, predictedLink{T: t}
		first := used.send(readingBatch("sales", 0, secret))
		if second := used.send(readingBatch("sales", 1, secret)); second > first/2 {
			t.Errorf("a repeat took %d bytes after %d", second, first)
		}
		if alone, after := fresh.send(guess), used.send(guess); alone != after {
			t.Errorf("in another %s it takes %d bytes, but %d after the secret", name, alone, after)
		}
	}
}

func TestSlotsAreBoundedAndIdleOnesAreReused(t *testing.T) {
	l := predictedLink{T: t}
	for i := range slotsPerPriority {
		l.send(readingBatch(fmt.Sprint(i), 0, "first", "", "third"))
	}
	late, urgent := readingBatch("late", 0, "x"), readingBatch("late", 0, "x")
	if urgent.Priority, urgent.Hurry = 1, true; l.send(late) != 0 || l.send(urgent) == 0 {
		t.Error("each priority should have just its own slots")
	}
	l.now = l.now.Add(2 * slotIdle)
	if l.send(readingBatch("0", 3, "more")); l.send(late) == 0 || l.send(readingBatch("0", 4, "more")) == 0 {
		t.Error("an idle lane kept its slot")
	}
}

func TestAHubsLinksShareABoundOnHistories(t *testing.T) {
	var spares Spares
	fill := func() (l *predictedLink, histories int) {
		l = &predictedLink{T: t, predictor: Predictor{Spares: &spares}, now: time.Unix(0, 0)}
		for i := range slotsPerPriority {
			histories += min(l.send(readingBatch(fmt.Sprint(i), 0, "x")), 1)
		}
		return l, histories
	}
	spares.lent.Store(spareHistories - 2)
	first, histories := fill()
	if _, next := fill(); histories != ownHistories+2 || next != ownHistories {
		t.Errorf("with two spares left, links got %d and %d histories", histories, next)
	}
	first.predictor.Close()
	if _, histories = fill(); histories != ownHistories+2 {
		t.Errorf("after a link had ended, the next got %d histories", histories)
	}
}

func TestPrioritiesMayOvertakeEachOther(t *testing.T) {
	var predictor Predictor
	var frames, want [priorities][][]byte
	for i := range uint64(30) {
		b := readingBatch("sales", i, fmt.Sprint("reading ", i))
		b.Priority = i % priorities
		frame, _ := predictor.AppendBatch(nil, b, time.Time{})
		frames[b.Priority], want[b.Priority] = append(frames[b.Priority], frame), append(want[b.Priority], b.Append(nil))
	}
	var reader FrameReader
	for _, priority := range []int{2, 0, 1} {
		for i, frame := range frames[priority] {
			if got, _, err := reader.Open(frame, KindBatch); err != nil || !bytes.Equal(got, want[priority][i]) {
				t.Fatalf("batch %d of priority %d came as %x (%v)", i, priority, got, err)
			}
		}
	}
}

func TestHurryCrossesTheLink(t *testing.T) {
	sent := readingBatch("sales", 1, "x")
	for _, sent.Hurry = range []bool{false, true} {
		var got Batch
		if err := got.Decode(sent.Append(nil)); err != nil || got.Hurry != sent.Hurry || got.BuiltAt != sent.BuiltAt {
			t.Errorf("got %+v (%v)", got, err)
		}
	}
}

func numberedText() []byte {
	frame := StartFrame(nil, KindBatch)
	for i := range uint32(400) {
		frame = fmt.Appendf(frame, `{"id":"%08x","temperature":%d.%d,"state":"ok"}`, i*0x9e3779b1, i*7919%1000, i*104729%997)
	}
	return EndFrame(frame)
}

func TestThoroughCompressionSavesMore(t *testing.T) {
	for _, plain := range [][]byte{numberedText(), AppendFrame(nil, KindBatch, bytes.Repeat([]byte("no numbers in it "), 300))} {
		packed, err := Compress(nil, plain, Thorough)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := NewFrameReader(bytes.NewReader(packed)).Next(KindBatch); err != nil || !bytes.Equal(got, plain[headerBytes:]) {
			t.Errorf("got %d of %d bytes (%v)", len(got), len(plain), err)
		}
	}
	quick, _ := Compress(nil, numberedText(), Quick)
	if thorough, _ := Compress(nil, numberedText(), Thorough); len(thorough) > len(quick)*9/10 {
		t.Errorf("%d bytes, against %d", len(thorough), len(quick))
	}
}

func FuzzCompactFrames(f *testing.F) {
	var predictor Predictor
	var frames []byte
	for i := range uint64(3) {
		frames, _ = predictor.AppendBatch(frames, readingBatch("sales", i, "one", "two"), time.Time{})
		frames = predictor.AppendReceipts(frames, AppendReceipts(nil, []Receipt{{Stream: Stream{"edge", "sales", 1}, To: "hub", Held: i}}))
	}
	split, _ := Compress(nil, numberedText(), Thorough)
	for _, seed := range [][]byte{frames, split, {predictedFlag, 0}, {predictedFlag | restartFlag, 0}, {predictedFlag | batchSlots, 0}, {predictedFlag, 0xff, 0xff, 0xff, 0xff}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		reader := NewFrameReader(bytes.NewReader(data))
		for range 8 {
			_, content, err := reader.NextOf(KindBatch, KindReceipts)
			if err != nil {
				return
			}
			if len(content) > maxFrameBytes || reader.WasPredicted() && len(content) > MaxPredictedBytes {
				t.Fatalf("read %d bytes", len(content))
			}
		}
	})
}
