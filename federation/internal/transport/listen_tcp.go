package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/waitroom"
)

const (
	// A TCP connection that has not proved who made it is one of at most maxHandshakes, for at most handshakeTimeout.
	maxHandshakes    = 512
	handshakeTimeout = 15 * time.Second

	acceptPause = 100 * time.Millisecond
)

// ServeTCP passes each connection from a site of this network to handle, in a goroutine of its own, until
// ctx ends. It then closes the listener and waits for handle. Call AcceptStreams on each before anything else.
func (e *Endpoint) ServeTCP(ctx context.Context, listener net.Listener, handle func(*Conn)) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	handshaking := waitroom.New(maxHandshakes, 0, abandon)
	for ctx.Err() == nil {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely the process is out of descriptors for now
			time.Sleep(acceptPause)
			continue
		}
		handshaking.Enter(socket)
		running.Go(func() {
			conn, err := e.secure(ctx, socket, "", handshakeTimeout)
			handshaking.Leave(socket)
			if err == nil {
				handle(conn)
			}
		})
	}
}
