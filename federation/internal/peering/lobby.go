package peering

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// A TCP connection that has not proved who made it is one of at most maxStrangers, for at most strangerTimeout.
	maxStrangers    = 512
	strangerTimeout = 15 * time.Second

	acceptPause = 100 * time.Millisecond
)

// lobby holds the TCP connections that have yet to finish their handshake.
type lobby struct {
	mu       sync.Mutex
	waiting  []*stranger // the oldest first
	bySource map[string]int
}

type stranger struct {
	socket net.Conn
	source string
}

// enter makes room by turning out the oldest connection of the source that has the most, so one source cannot keep out others.
func (l *lobby) enter(socket net.Conn) *stranger {
	source, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	s := &stranger{socket: socket, source: source}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == maxStrangers {
		out := slices.MaxFunc(l.waiting, func(a, b *stranger) int { return l.bySource[a.source] - l.bySource[b.source] })
		l.remove(out)
		abandon(out.socket)
	}
	l.waiting = append(l.waiting, s)
	l.bySource[source]++
	return s
}

func (l *lobby) leave(s *stranger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(s)
}

func (l *lobby) remove(s *stranger) {
	if i := slices.Index(l.waiting, s); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
		if l.bySource[s.source]--; l.bySource[s.source] == 0 {
			delete(l.bySource, s.source)
		}
	}
}

// ServeTCP passes each connection from a site of this network to handle, in a goroutine of its own, until
// ctx ends. It then closes the listener and waits for handle. Call AcceptStreams on each before anything else.
func (e *Endpoint) ServeTCP(ctx context.Context, listener net.Listener, handle func(*Conn)) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	strangers := &lobby{bySource: map[string]int{}}
	for ctx.Err() == nil {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely the process is out of descriptors for now
			time.Sleep(acceptPause)
			continue
		}
		s := strangers.enter(socket)
		running.Go(func() {
			conn, err := e.secure(ctx, socket, "", strangerTimeout)
			strangers.leave(s)
			if err == nil {
				handle(conn)
			}
		})
	}
}
