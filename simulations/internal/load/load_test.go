package load

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
)

// fakeBroker takes a millisecond to deliver each message, and passes message 5 through its fault.
type fakeBroker struct {
	ctx    context.Context
	bodies *Bodies
	fault  func(body []byte) [][]byte
	queue  chan []byte
	held   [][]byte
}

func (b *fakeBroker) Publish(body []byte) error {
	bodies := append([][]byte{bytes.Clone(body)}, b.held...)
	b.held = nil
	if m, _, _ := b.bodies.Read(body); b.fault != nil && m.Number == 5 {
		if bodies = b.fault(bodies[0]); len(bodies) > 0 && bodies[0] == nil {
			bodies, b.held = nil, bodies[1:] // a nil body holds back those after it
		}
	}
	for _, body := range bodies {
		b.queue <- body
	}
	return nil
}

func (*fakeBroker) Push() error  { return nil }
func (*fakeBroker) Flush() error { return nil }
func (*fakeBroker) Close()       {}

func (b *fakeBroker) Next() ([]byte, error) {
	select {
	case body := <-b.queue:
		time.Sleep(time.Millisecond)
		return body, nil
	case <-b.ctx.Done():
		return nil, b.ctx.Err()
	}
}

func runFake(t *testing.T, plan Plan, fault func([]byte) [][]byte) (result Result, took time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		bodies, queue, start := newBodies(256, false, 7), make(chan []byte, 10_000), time.Now()
		plan.SizeBytes, plan.Publishers, plan.Consumers, plan.Patience = 256, max(1, plan.Publishers), 1, time.Second
		plan.MinAhead, plan.MaxAhead = 512, 1e6
		result, err = runWith(t.Context(), Route{
			Publisher: func(context.Context, int) (Publisher, error) {
				return &fakeBroker{bodies: bodies, fault: fault, queue: queue}, nil
			},
			Consumer: func(ctx context.Context, _ int) (Consumer, error) { return &fakeBroker{ctx: ctx, queue: queue}, nil },
		}, plan, bodies)
		took = time.Since(start)
	})
	return result, took, err
}

func TestEveryFaultIsCounted(t *testing.T) {
	lose := func([]byte) [][]byte { return nil }
	repeat := func(body []byte) [][]byte { return [][]byte{body, body} }
	for name, c := range map[string]struct {
		count int64
		fault func([]byte) [][]byte
		want  string
	}{
		"sound":         {9, nil, ""},
		"lost":          {9, lose, "of 9 confirmed messages, 1 were lost, 0 duplicated, 0 reordered and 0 damaged"},
		"last lost":     {6, lose, "1 were lost, 0 duplicated"},
		"repeated":      {9, repeat, "0 were lost, 1 duplicated, 0 reordered"},
		"last repeated": {6, repeat, "0 were lost, 1 duplicated, 0 reordered"},
		"overtaken":     {9, func(body []byte) [][]byte { return [][]byte{nil, body} }, "0 were lost, 0 duplicated, 1 reordered"},
		"cut short":     {9, func(body []byte) [][]byte { return [][]byte{body[:100]} }, "0 reordered and 1 damaged"},
		"foreign":       {9, func([]byte) [][]byte { return [][]byte{[]byte("an order")} }, "no benchmark published"},
	} {
		result, _, err := runFake(t, Plan{Count: c.count}, c.fault)
		if err = errors.Join(err, result.Fault()); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestASlowBrokerIsMeasuredAndSoonDrained(t *testing.T) {
	result, took, err := runFake(t, Plan{WarmUp: time.Second, Duration: 2 * time.Second, Lead: time.Second}, nil)
	if err != nil || result.Fault() != nil || result.PerSecond != 1000 || result.Seconds != 2 || took > 5*time.Second {
		t.Errorf("after %v of virtual time: %+v, %v", took, result, err)
	}
}

func TestRateCountAndLatency(t *testing.T) {
	result, _, err := runFake(t, Plan{Publishers: 3, PerSecond: 100, WarmUp: time.Second, Count: 200}, nil)
	if err != nil || result.Received != 300 || math.Abs(result.PerSecond-100) > 1 || math.Abs(result.P99Milliseconds-1) > 0.01 {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestPercentiles(t *testing.T) {
	var h histogram
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Millisecond)
	}
	if p50, p99 := h.milliseconds(0.5), h.milliseconds(0.99); math.Abs(p50-500) > 2.5 || math.Abs(p99-990) > 5 {
		t.Errorf("p50 %v, p99 %v", p50, p99)
	}
}

func TestBodiesCompressLikeTheRealThing(t *testing.T) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		t.Fatal(err)
	}
	for _, sizeBytes := range []int{minBodyBytes, 256, 1024} {
		for random, mostGain := range map[bool]float64{false: 5, true: 1} {
			var batch []byte
			bodies := newBodies(sizeBytes, random, 256)
			for number := range 256 {
				want := Mark{Run: 7, Number: uint64(number), Sent: time.Duration(number) * time.Microsecond}
				body := bodies.Append(nil, want)
				if got, marked, intact := bodies.Read(body); got != want || !marked || !intact || len(body) != sizeBytes || json.Valid(body) == random {
					t.Fatalf("%d bytes: %+v came back as %+v from %q", sizeBytes, want, got, body)
				}
				batch = append(batch, body...)
			}
			if gain := float64(len(batch)) / float64(len(encoder.EncodeAll(batch, nil))); gain > mostGain {
				t.Errorf("%d bytes, random %v: shrinks %.2f times", sizeBytes, random, gain)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	bodies := newBodies(minBodyBytes, false, 3)
	f.Add(bodies.Append(nil, Mark{Number: 1}))
	f.Add([]byte(jsonPrefix + strings.Repeat("z", minBodyBytes)))
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, marked, intact := bodies.Read(body); marked && intact && len(body) > minBodyBytes {
			t.Errorf("%q is too long to be intact", body)
		}
	})
}
