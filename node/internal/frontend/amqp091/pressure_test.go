package amqp091

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// backlog stands for the way to other sites, which makes publishers wait while it is full.
type backlog struct {
	vhosts.Forwarder
	full bool
}

func (b *backlog) Plan(*store.Tx, *vhosts.Plan) broker.Outcome {
	if b.full {
		return broker.MustWait
	}
	return broker.Unrouted
}

func (*backlog) UnroutedRule(*vhosts.Plan) vhosts.UnroutedRule { return vhosts.Undeclared }

func (s *site) setBacklog(full bool) {
	s.store.Update(func(tx *store.Tx) {
		s.core.Vhosts.SetForwarder(tx, &backlog{full: full})
		s.core.Vhosts.RoomMade(tx)
	})
}

func TestBlockedPublisherIsToldAndOutlivesItsHeartbeat(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r := dial().open(wire.Limits{HeartbeatSeconds: 1})
		r.send(on(1, &wire.ConfirmSelect{NoWait: true}))
		s.setBacklog(true)
		r.send(rawMessage(1, toQueue, "waits"))
		next[*wire.ConnectionBlocked](r)
		for range 100 {
			equal(t, "frame", must(r.frame()).Type, wire.FrameHeartbeat)
		}
		s.setBacklog(false)
		equal(t, "confirmed", next[*wire.BasicAck](r).Tag, 1)
		next[*wire.ConnectionUnblocked](r)

		s.setBacklog(true)
		r.send(rawMessage(1, toQueue, "waits until the end"))
		next[*wire.ConnectionBlocked](r)
		done := make(chan error)
		go func() { done <- s.server.Close() }()
		next[*wire.ConnectionUnblocked](r)
		r.wantClose(wire.ConnectionForced)
		check(t, <-done)
	})
}

func TestIdleConnectionGivesBackWhatABurstNeeded(t *testing.T) {
	heapBytes := func() int64 {
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		const clients, burst = 40, 500
		frames := bytes.Repeat(rawMessage(1, wire.BasicPublish{Key: "nowhere", Mandatory: true}, strings.Repeat("x", 100)), burst)
		before := heapBytes()
		for range clients {
			r := dial().open(wire.Limits{})
			r.send(frames)
			for range burst {
				next[*wire.BasicReturn](r)
			}
			r.send(on(1, &wire.BasicQos{}))
			next[*wire.BasicQosOk](r)
		}
		time.Sleep(3 * frontend.IdleTime)
		synctest.Wait()
		if each := (heapBytes() - before) / clients; each > 24<<10 {
			t.Fatalf("an idle connection holds %d bytes", each)
		}
	})
}

func TestClientThatDoesNotReadIsPushedBackAndNotTimedOut(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct {
		frames []byte
		most   int
	}{
		"replies": {on(1, &wire.BasicQos{}), 3 * maxWaitingReplies},
		"returns": {rawMessage(1, wire.BasicPublish{Key: "nowhere", Mandatory: true}, large), 100},
		"gets":    {append(rawMessage(1, toQueue, large), on(1, &wire.BasicGet{Queue: "q", NoAck: true})...), 5},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
				r := dial().open(wire.Limits{HeartbeatSeconds: 1})
				r.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true}))
				sent := r.sendUntilStalled(c.frames, c.most)
				time.Sleep(time.Minute)
				for range sent {
					r.method()
				}
				r.send(on(0, &wire.ConnectionClose{}))
				next[*wire.ConnectionCloseOk](r)
				r.wantEnd()
			})
		})
	}
}

func TestStuckConsumerHoldsLittleAndDoesNotDelayShutdown(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		const total = 200
		stuck, publisher := dial().open(wire.Limits{}), dial().open(wire.Limits{})
		stuck.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true}), on(1, &wire.BasicConsume{Queue: "q", NoAck: true}))
		next[*wire.BasicConsumeOk](stuck)
		publisher.send(bytes.Repeat(rawMessage(1, toQueue, strings.Repeat("x", 100_000)), total))
		synctest.Wait()
		publisher.send(on(1, &wire.QueueDeclare{Queue: "q", Passive: true}))
		if left := next[*wire.QueueDeclareOk](publisher).Messages; left < total-30 {
			t.Fatalf("only %d of %d messages stayed in the queue", left, total)
		}

		dial() // never starts its handshake
		start, done := time.Now(), make(chan error)
		go func() { done <- s.server.Close() }()
		publisher.wantClose(wire.ConnectionForced)
		check(t, <-done)
		equal(t, "time to close", time.Since(start), frontend.ShutdownGrace)
	})
}
