package frontend

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/socket"
)

// dial serves one connection over a pipe, and returns the client's end.
func dial(t *testing.T, serve func(*Conn)) net.Conn {
	server := NewServer(Protocol{Buffers: &Buffers{SmallBytes: 4, LargeBytes: 16}, Serve: serve}, slog.New(slog.DiscardHandler))
	near, far := net.Pipe()
	server.ServeConn(near)
	t.Cleanup(func() { _ = errors.Join(far.Close(), server.Close()) })
	return far
}

func TestAWriteThatNobodyReadsEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		far := dial(t, func(c *Conn) {
			defer close(done)
			_ = c.Socket.SetWriteDeadline(time.Time{})
			if err := c.Write([]byte{1}); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Hour)
			start := time.Now()
			if err := c.Write([]byte{1}); !errors.Is(err, ErrNotReading) || time.Since(start) != socket.StallTimeout {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
			if _, err := c.Socket.Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("the socket is still open: %v", err)
			}
		})
		_, _ = far.Read(make([]byte, 1))
		<-done
	})
}

func TestAFailedWriteLeavesTheReaderABoundedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		_ = dial(t, func(c *Conn) {
			defer close(done)
			start, err := time.Now(), c.Write([]byte{1})
			<-c.Context().Done()
			if cause := context.Cause(c.Context()); err == nil || !errors.Is(cause, err) || time.Since(start) != DrainTimeout {
				t.Errorf("the write gave %v, and the connection ended with %v after %v", err, cause, time.Since(start))
			}
		}).Close()
		<-done
	})
}

func TestFramesOfAnySizeArriveWhole(t *testing.T) {
	for _, keep := range []time.Duration{0, IdleTime} {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			var frames [][]byte // each is filled with its own size
			for range 500 {
				size := 1 + random.IntN(1+random.IntN(60))
				frames = append(frames, bytes.Repeat([]byte{byte(size)}, size))
			}
			near, far := net.Pipe()
			go func() {
				for rest := slices.Concat(frames...); len(rest) > 0; time.Sleep(time.Duration(random.IntN(2)) * 2 * IdleTime) {
					count, _ := far.Write(rest[:min(len(rest), 1+random.IntN(40))])
					if rest = rest[count:]; len(rest) == 0 {
						return
					}
				}
			}()
			in := NewInput(near, &Buffers{SmallBytes: 4, LargeBytes: 16, Keep: keep})
			for i, want := range frames {
				for in.Wanted = len(want); len(in.Unread) < len(want); {
					if err := in.Fill(t.Context(), time.Time{}); err != nil {
						t.Fatal(err)
					}
				}
				if got := in.Unread[:len(want)]; !bytes.Equal(got, want) {
					t.Fatalf("frame %d is %v, want %v", i, got, want)
				}
				in.Unread = in.Unread[len(want):]
			}
		})
	}
}
