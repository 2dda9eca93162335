package connector

import (
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/topology"
)

// Each connection stores a few messages and breaks. Its window goes behind the other returned messages, as in a quorum queue.
func TestFlakyConnectionsStayWithinTheDeliveryLimit(t *testing.T) {
	for seed := range uint64(50) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWindow()
		most := 1 + random.IntN(1<<random.IntN(10))
		var returned []int // how often each has come back
		next := func() (count int) {
			if len(returned) > 0 {
				count, returned = returned[0], returned[1:]
			}
			return count
		}
		for range 1000 {
			for range 1 + random.IntN(most) {
				w.stored(100)
				next()
			}
			held := make([]int, w.size(math.MaxInt64))
			for i := range held {
				held[i] = next() + 1
			}
			if worst := slices.Max(held); worst > 20 {
				t.Fatalf("seed %d: a message went back %d times", seed, worst)
			}
			returned = append(returned, held...)
			w.failed()
		}
	}
}

func TestWindowFollowsSizesAndRoom(t *testing.T) {
	w := newWindow()
	sizes := []int{w.size(math.MaxInt64), w.size(1 << 20), w.size(0)}
	w.stored(2 << 20)
	if sizes = append(sizes, w.size(math.MaxInt64)); !slices.Equal(sizes, []int{256, 8, 1, 4}) {
		t.Errorf("got %v", sizes)
	}
	if needsResize := []bool{w.needsResize(4, 1<<30), w.needsResize(1, 1<<30), w.needsResize(4, 8<<20), w.needsResize(1, 0)}; !slices.Equal(needsResize, []bool{false, true, true, false}) {
		t.Errorf("got %v", needsResize)
	}
}

func TestCursorTellsAStreamFromItsReplacement(t *testing.T) {
	saved := position{known: true, oldest: landmark{10, 1}, last: landmark{20, 2}}
	for name, c := range map[string]struct {
		firsts   []landmark // the first delivery of each subscription
		starts   []any
		verdict  verdict
		warnings int
	}{
		"unchanged":       {[]landmark{{10, 1}, {20, 2}}, []any{"first", int64(20)}, skip, 0},
		"trimmed":         {[]landmark{{15, 7}, {20, 2}}, []any{"first", int64(20)}, skip, 0},
		"trimmed past us": {[]landmark{{30, 7}, {30, 7}}, []any{"first", int64(20)}, take, 1},
		"counts anew":     {[]landmark{{0, 7}, {0, 7}}, []any{"first", "first"}, take, 1},
		"other start":     {[]landmark{{10, 7}, {10, 7}}, []any{"first", "first"}, take, 1},
		"other end":       {[]landmark{{10, 1}, {20, 7}, {10, 1}}, []any{"first", int64(20), "first"}, take, 1},
	} {
		warnings := 0
		reader := cursor{position: decodePosition(saved.encode()), warn: func(string, ...any) { warnings++ }}
		var starts []any
		last := seek
		for i := 0; i < len(c.firsts) && last == seek; i++ {
			starts = append(starts, reader.start())
			last = reader.judge(c.firsts[i])
		}
		if !slices.Equal(starts, c.starts) || last != c.verdict || warnings != c.warnings {
			t.Errorf("%s: started at %v, with verdict %d and %d warnings", name, starts, last, warnings)
		}
	}
}

func TestStoredPositionKeepsItsFormat(t *testing.T) {
	const stored = "\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x04"
	if got := decodePosition([]byte(stored)); got != (position{true, landmark{1, 2}, landmark{3, 4}}) || string(got.encode()) != stored {
		t.Errorf("got %+v", got)
	}
}

func TestOnlySilenceEndsASlowFrame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		s := newSocket(ours)
		s.watchSilence()
		go func() {
			for range 10 {
				time.Sleep(readTimeout / 2)
				_, _ = theirs.Write([]byte{0})
			}
		}()
		count := 0
		for _, err := s.Read(make([]byte, 1)); err == nil; _, err = s.Read(make([]byte, 1)) {
			count++
		}
		if count != 10 {
			t.Errorf("it gave up after %d bytes", count)
		}
	})
}

func TestAKeyThatAMQPCannotCarryIsUnfit(t *testing.T) {
	event := broker.Event{Message: message.Message{Key: string(make([]byte, 256)), Properties: []byte{0, 0}}}
	for end, fits := range map[*topology.OutsideEnd]bool{{Exchange: "x"}: false, {Queue: "q"}: true} {
		if _, _, err := (&pump{end: *end}).toOutside(event, "", 0); (err == nil) != fits {
			t.Errorf("to %+v: %v", end, err)
		}
	}
}
