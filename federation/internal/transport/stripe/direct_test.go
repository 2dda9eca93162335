package stripe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// shortPipe loses nothing, until it is silenced.
type shortPipe struct {
	net.Conn
	rtt       time.Duration
	sentBytes atomic.Int64
	silenced  atomic.Bool
}

func (p *shortPipe) Close()     { _ = p.Conn.Close() }
func (p *shortPipe) Path() Path { return Path{LeastRTT: p.rtt, SentBytes: p.sentBytes.Load()} }

func (p *shortPipe) Write(data []byte) (int, error) {
	if p.sentBytes.Add(int64(len(data))); p.silenced.Load() {
		return len(data), nil
	}
	return p.Conn.Write(data)
}

// lan is two bundles, the first of which dials.
type lan struct {
	t                   *testing.T
	ends                [2]*Bundle
	notesInOrder        sync.Mutex
	sent                [2]int
	arrived             [2]atomic.Int64 // from each end
	dials               atomic.Int64
	refusing, forbidden atomic.Bool
	direct              atomic.Pointer[[2]*shortPipe]
}

func shortPipes(rtt time.Duration) *[2]*shortPipe {
	a, b := net.Pipe()
	return &[2]*shortPipe{{Conn: a, rtt: rtt}, {Conn: b, rtt: rtt}}
}

func lanFrame(number int) []byte { return bytes.Repeat([]byte{byte(number)}, 200<<10+number) }

func onLAN(t *testing.T, rtt time.Duration, test func(l *lan)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		l, first := &lan{t: t}, shortPipes(rtt)
		var running sync.WaitGroup
		for i := range l.ends {
			l.ends[i] = New(ctx, Config{
				First: first[i], Settings: func() (int, bool) { return 2, false }, MayGoDirect: func() bool { return !l.forbidden.Load() },
				Deliver: func(frame []byte) error {
					if due := int(l.arrived[1-i].Add(1)) - 1; !bytes.Equal(frame, lanFrame(due)) {
						return fmt.Errorf("frame %d is damaged or out of order", due)
					}
					return nil
				},
				NoteDue: func() { running.Go(func() { l.carryNote(i) }) },
				Fail: func(err error) {
					if ctx.Err() == nil {
						t.Errorf("the link failed: %v", err)
					}
				},
			})
		}
		l.ends[0].config.DialDirect = l.dial
		running.Go(l.ends[0].Run)
		running.Go(l.ends[1].Run)
		defer running.Wait()
		defer first[0].Close()
		defer end()
		test(l)
	})
}

func (l *lan) carryNote(from int) {
	l.notesInOrder.Lock()
	defer l.notesInOrder.Unlock()
	if note := l.ends[from].Note(); note != nil {
		if err := l.ends[1-from].Hear(note); err != nil {
			l.t.Error(err)
		}
	}
}

func (l *lan) dial(context.Context) (Extra, error) {
	if l.dials.Add(1); l.refusing.Load() {
		return nil, errors.New("refused")
	}
	pipes := shortPipes(0)
	l.direct.Store(pipes)
	l.ends[1].Adopt(DirectNumber, pipes[1])
	return pipes[0], nil
}

// send sends about 10 MB a second.
func (l *lan) send(from int, duration time.Duration) {
	for began := time.Now(); time.Since(began) < duration; time.Sleep(20 * time.Millisecond) {
		if err := l.ends[from].Send(0, lanFrame(l.sent[from])); err != nil {
			l.t.Fatal(err)
		}
		l.sent[from]++
	}
}

func (l *lan) expect(direct bool, dials int64) {
	l.t.Helper()
	synctest.Wait()
	for i, b := range l.ends {
		if b.Stats().Direct != direct || l.arrived[i].Load() != int64(l.sent[i]) || l.dials.Load() != dials {
			l.t.Fatalf("end %d: %+v after %d dials; %d of its %d frames arrived", i, b.Stats(), l.dials.Load(), l.arrived[i].Load(), l.sent[i])
		}
	}
}

func TestShortPathGoesDirectWhileEitherEndIsBusy(t *testing.T) {
	onLAN(t, time.Millisecond, func(l *lan) {
		for from := range l.ends {
			l.send(from, 1200*time.Millisecond)
			l.expect(true, int64(from+1))
			if carried := l.direct.Load()[from].sentBytes.Load(); carried < 2<<20 {
				t.Errorf("it carried only %d bytes", carried)
			}
			time.Sleep(directLinger + time.Second)
			l.expect(false, int64(from+1))
		}
	})
}

func TestLongPathNeverGoesDirect(t *testing.T) {
	onLAN(t, 5*time.Millisecond, func(l *lan) {
		l.send(0, 1200*time.Millisecond)
		l.expect(false, 0)
	})
}

func TestFramesOutliveTheDirectConnection(t *testing.T) {
	for name, fault := range map[string]func(*lan){
		"silenced":  func(l *lan) { l.direct.Load()[0].silenced.Store(true) },
		"closed":    func(l *lan) { l.direct.Load()[1].Close() },
		"forbidden": func(l *lan) { l.forbidden.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			onLAN(t, time.Millisecond, func(l *lan) {
				l.send(0, time.Second)
				l.expect(true, 1)
				fault(l)
				l.send(0, directTimeout+2*directLook)
				l.expect(false, 1)
			})
		})
	}
}

func TestRefusedDirectDialIsNotRepeatedAtOnce(t *testing.T) {
	onLAN(t, time.Millisecond, func(l *lan) {
		l.refusing.Store(true)
		l.send(0, 2*time.Second)
		l.expect(false, 1)
		l.refusing.Store(false)
		time.Sleep(firstDirectPause)
		l.send(0, time.Second)
		l.expect(true, 2)
	})
}

func TestReplacedDirectConnectionsLeaveNothingRunningBehindAStalledDelivery(t *testing.T) {
	onLAN(t, time.Millisecond, func(l *lan) {
		b := l.ends[1]
		b.mu.Lock()
		b.in.delivering = true // as while the disk is full
		b.mu.Unlock()
		first := &watchedPipe{shortPipe: shortPipes(0)[0]}
		b.Adopt(DirectNumber, first)
		b.Adopt(DirectNumber, shortPipes(0)[0])
		time.Sleep(directLook)
		if !first.failed.Load() {
			l.t.Error("the reader of a closed connection still waits")
		}
	})
}

type watchedPipe struct {
	*shortPipe
	failed atomic.Bool
}

func (p *watchedPipe) Read(into []byte) (int, error) {
	n, err := p.shortPipe.Read(into)
	p.failed.Store(err != nil)
	return n, err
}

// Were its frames sent round it, nothing would show that it is stuck, and a write to it could block for good.
func TestSilentDirectConnectionIsClosedWhileStripesAreTended(t *testing.T) {
	onLAN(t, time.Millisecond, func(l *lan) {
		l.send(0, time.Second)
		time.Sleep(2 * noteDelay)
		l.direct.Load()[0].silenced.Store(true)
		l.send(0, time.Millisecond)
		b := l.ends[0]
		b.mu.Lock()
		b.out.recallOverdue(time.Now())
		b.dispatchLocked()
		b.mu.Unlock()
		time.Sleep(directTimeout + 2*directLook)
		l.expect(false, 1)
	})
}
