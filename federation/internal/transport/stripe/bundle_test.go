package stripe

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestStripesThatDieOrStallLoseNothing(t *testing.T) {
	for seed := uint64(0); seed < 1 || seed < 4 && !testing.Short(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withRig(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 1))
				r.sendFor(10*time.Second, random)
				for range 4 {
					r.sendFor(5*time.Second, random)
					if conn := r.busyExtra(); random.IntN(2) == 0 {
						conn.Close()
					} else {
						conn.swallowing.Store(true)
					}
				}
				r.sendFor(time.Second, random)
				r.expectAllWithin(2 * time.Second)

				time.Sleep(3 * max(minLinger, lingerRoundTrips*testRTT))
				for _, b := range []*Bundle{r.near, r.far} {
					b.mu.Lock()
					if len(b.stripes) != 1 || b.pool.tending {
						t.Errorf("an idle end has %d connections, and tending is %v", len(b.stripes), b.pool.tending)
					}
					b.mu.Unlock()
				}
			})
		})
	}
}

func TestOneClassDoesNotWaitForAnothersLostChunk(t *testing.T) {
	withRig(t, func(r *rig) {
		r.sendFor(15*time.Second, rand.New(rand.NewPCG(1, 1)))
		time.Sleep(testRTT)
		r.send(2, 100<<10)
		r.busyExtra().losingOne.Store(true)
		r.send(1, 100)
		time.Sleep(2 * testRTT)
		if got := r.arrived(); got[1] != r.sent[1] || got[2] == r.sent[2] {
			t.Errorf("of %v frames, %v arrived", r.sent, got)
		}
		r.expectAllWithin(time.Second)
	})
}

func TestStalledReceiverHoldsOneWindow(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	withRig(t, func(r *rig) {
		r.sendFor(5*time.Second, rand.New(rand.NewPCG(1, 1)))
		r.mu.Lock()
		r.gate = make(chan struct{})
		r.mu.Unlock()
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range windowBytes>>20 + 4 {
				r.send(0, 1<<20)
			}
		}()
		time.Sleep(10 * time.Minute)
		r.far.mu.Lock()
		if held := r.far.in.costBytes; held > windowBytes || held < windowBytes*9/10 {
			t.Errorf("the receiver holds %d bytes", held)
		}
		r.far.mu.Unlock()
		close(r.gate)
		<-done
		r.expectAllWithin(time.Minute)
	})
}

// scripted is a first connection that has only these bytes to give.
type scripted struct {
	io.Reader
	bytes.Buffer
}

func (s *scripted) Read(data []byte) (int, error) { return s.Reader.Read(data) }
func (*scripted) Path() Path                      { return Path{} }

// hearOut runs a bundle to the end of its input.
func hearOut(input io.Reader, deliver func([]byte) error) (b *Bundle, first error) {
	ctx, end := context.WithCancelCause(context.Background())
	b = New(ctx, Config{First: &scripted{Reader: input}, Deliver: deliver, NoteDue: func() {}, Fail: end})
	b.Run()
	return b, context.Cause(ctx)
}

func packed(h header, data string) []byte {
	h.length = len(data)
	return append(h.append(nil), data...)
}

func TestWireBytesAreFixed(t *testing.T) {
	var frames []string
	input, _ := hex.DecodeString("8200000100000001" + "63" + "0200000200000000" + "6162" + "0200000200000000" + "6162")
	b, _ := hearOut(bytes.NewReader(input), func(frame []byte) error {
		frames = append(frames, string(frame))
		return nil
	})
	b.pool.noteDue, b.pool.givenUp = true, []uint32{300}
	if note := hex.EncodeToString(b.Note()); !slices.Equal(frames, []string{"abc"}) || note != "01"+"000000000202"+"01ac02" {
		t.Errorf("frames %q, note %s", frames, note)
	}
}

func TestMalformedChunksEndTheLink(t *testing.T) {
	var tooMany []byte
	for number := range uint32(windowBytes/minCostBytes + 1) {
		tooMany = append(tooMany, packed(header{number: number + 1}, "")...)
	}
	half := strings.Repeat("x", MaxFrameBytes/2+1)
	for cause, input := range map[string][]byte{
		"of class 3":       packed(header{class: Classes}, ""),
		"5242881 bytes":    header{length: MaxFrameBytes + 1}.append(nil),
		"may wait":         tooMany,
		"passes the limit": append(packed(header{}, half), packed(header{number: 1}, half)...),
	} {
		if _, err := hearOut(bytes.NewReader(input), nil); !strings.Contains(err.Error(), cause) {
			t.Errorf("wanted %q, got %v", cause, err)
		}
	}
}

func FuzzChunks(f *testing.F) {
	f.Add(slices.Concat(packed(header{last: true, number: 1}, "b"), packed(header{}, "a"), packed(header{class: 1, last: true}, "c")))
	f.Fuzz(func(t *testing.T, input []byte) {
		total := 0
		_, _ = hearOut(bytes.NewReader(input), func(frame []byte) error {
			if total += len(frame); total > len(input) {
				t.Error("more was delivered than was sent")
			}
			return nil
		})
	})
}

func FuzzNote(f *testing.F) {
	f.Add([]byte{1, 1, 2, 0, 0, 0, 0, 1, 0})
	f.Add([]byte{1, 2, 1, 0, 0, 0, 0, 0})
	f.Add([]byte{1, 0, 4, 0, 0, 0, 0, 0})
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, note []byte) {
		b := New(t.Context(), Config{First: &scripted{}})
		for range 3 {
			if err := b.Send(0, []byte("frame")); err != nil {
				t.Fatal(err)
			}
		}
		_, _ = b.Hear(note), b.Hear(note)
		if sent := b.out.classes[0]; len(b.stripes) != 1 || sent.received > 3 || b.out.costBytes != (3-int(sent.delivered))*minCostBytes {
			t.Errorf("the note left %+v", b.out)
		}
	})
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// withStripes gives a test the far ends of a bundle's extra connections.
func withStripes(t *testing.T, count int, deliver func([]byte) error, test func(far []net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancelCause(t.Context())
		first, _ := connect()
		b := New(ctx, Config{First: first, Settings: func() (int, bool) { return count + 1, false }, Deliver: deliver, NoteDue: func() {}, Fail: end})
		go b.Run()
		defer first.Close()
		var far []net.Conn
		for number := range uint32(count) {
			ours, theirs := connect()
			b.Adopt(number+1, ours)
			far = append(far, theirs.Conn)
		}
		test(far)
		if ctx.Err() != nil {
			t.Errorf("the link failed: %v", context.Cause(ctx))
		}
	})
}

func TestStripesTogetherHoldLittleOfChunksThatNeverEnd(t *testing.T) {
	before := liveBytes()
	withStripes(t, 63, nil, func(far []net.Conn) {
		for _, conn := range far {
			_, _ = conn.Write(header{length: MaxFrameBytes}.append(nil))
		}
		synctest.Wait()
		if held := liveBytes() - before; held > 24<<20 {
			t.Errorf("%d MiB are held", held>>20)
		}
	})
}

// A frame that was cut for the direct connection is sent again whole, on any stripe.
func TestLargeChunksCrossEveryStripeAndAreNotKept(t *testing.T) {
	var delivered atomic.Int32
	frame, before := make([]byte, MaxFrameBytes), liveBytes()
	withStripes(t, 12, func([]byte) error { delivered.Add(1); return nil }, func(far []net.Conn) {
		for number, conn := range far {
			_, _ = conn.Write(header{last: true, length: len(frame), number: uint32(number)}.append(nil))
			_, _ = conn.Write(frame)
			synctest.Wait()
		}
		if held := liveBytes() - before; int(delivered.Load()) != len(far) || held > 8<<20 {
			t.Errorf("%d frames were delivered, and %d MiB are held", delivered.Load(), held>>20)
		}
	})
}
