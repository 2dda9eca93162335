package frontend

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/socket"
)

const (
	// HandshakeTimeout is how long a client has for its handshake.
	HandshakeTimeout = 10 * time.Second
	// CloseTimeout is how long a client has for each step of closing: reading the last events, and then the goodbye.
	CloseTimeout = 5 * time.Second
	// DrainTimeout is how long the publishes of a client that has gone may still wait for room in the broker.
	// Until then the client holds its deliveries, its exclusive queues and its will.
	DrainTimeout = 30 * time.Second
	// IdleTime is how long a connection keeps the memory that a burst needed.
	IdleTime = time.Second
)

// ErrNotReading ends a connection whose client has left a write unread for too long.
var ErrNotReading = errors.New("the client has stopped reading")

// Conn is one client's connection. Its methods are for the reader, unless they say otherwise.
type Conn struct {
	Socket net.Conn
	Input  Input
	// ReadTimeout is how long the client may be silent after the handshake, and WriteTimeout shortens
	// the time that it has to read one write. Zero sets no limit. They are set before StartWriter.
	ReadTimeout, WriteTimeout time.Duration

	server      *Server
	ctx         context.Context
	end         context.CancelCauseFunc
	handshakeBy time.Time // zero after the handshake
	// stopInterrupting returns once the end of ctx can no longer interrupt a read.
	stopInterrupting func()

	// These belong to the one goroutine that writes.
	watchdog *time.Timer
	wrote    bool  // since the last heartbeat tick
	writeErr error // the reader may look at it once broken is closed

	broken     chan struct{} // closed when a write has failed
	abandon    chan struct{} // closed when the writer has run out of time to finish
	writerDone chan struct{}
}

func newConn(s *Server, conn net.Conn) *Conn {
	c := &Conn{
		Socket: conn, Input: NewInput(conn, s.protocol.Buffers), server: s,
		broken: make(chan struct{}), abandon: make(chan struct{}), writerDone: make(chan struct{}),
	}
	c.ctx, c.end = context.WithCancelCause(s.running)
	interrupted := make(chan struct{})
	stop := context.AfterFunc(c.ctx, func() {
		c.InterruptRead()
		close(interrupted)
	})
	c.stopInterrupting = sync.OnceFunc(func() {
		if !stop() {
			<-interrupted
		}
	})
	c.RestartHandshakeTimer()
	return c
}

func (c *Conn) release() {
	c.stopInterrupting()
	c.end(nil)
	c.Input.Unread = nil
	c.Input.shrink()
}

// Context ends when End is called or the server closes. Its cause says why.
func (c *Conn) Context() context.Context { return c.ctx }

// End makes the reader stop, whatever it is waiting for. Any goroutine may call it, and the first cause counts.
func (c *Conn) End(cause error) { c.end(cause) }

// ShuttingDown reports whether the server is closing.
func (c *Conn) ShuttingDown() bool { return c.server.running.Err() != nil }

// ShutdownCause is what to tell the client while the server is closing.
func (c *Conn) ShutdownCause() error { return context.Cause(c.server.running) }

// Close hangs up with no goodbye. Any goroutine may call it.
func (c *Conn) Close() { _ = c.Socket.Close() }

// InterruptRead wakes a read that is waiting. Any goroutine may call it.
func (c *Conn) InterruptRead() {
	_ = c.Socket.SetReadDeadline(time.Now()) // this fails only on a closed socket, whose reads have ended
}

// Identified says that the client has sent its credentials, so that it no longer has to make way for new connections.
func (c *Conn) Identified() { c.server.waiting.Leave(c.Socket) }

// RestartHandshakeTimer gives the client its full time again, after a login that may have had to wait its turn.
func (c *Conn) RestartHandshakeTimer() {
	c.handshakeBy = time.Now().Add(HandshakeTimeout)
	_ = c.Socket.SetWriteDeadline(c.handshakeBy) // if it is closed, the next write says so
}

// Silence is how long Fill waits after the handshake, or 0 for ever. A client that has reserved
// memory for a message that it has not finished sending must keep going, even without heartbeats.
func (c *Conn) Silence(reserved bool) time.Duration {
	if c.ReadTimeout == 0 && reserved {
		return socket.StallTimeout
	}
	return c.ReadTimeout
}

// Fill reads more input, and fails with os.ErrDeadlineExceeded if the client is too slow. Silence is
// counted from now, so that the time for which the broker held the client back is not held against it.
func (c *Conn) Fill(reserved bool) error {
	deadline := c.handshakeBy
	if silence := c.Silence(reserved); deadline.IsZero() && silence > 0 {
		deadline = time.Now().Add(silence)
	}
	err := c.Input.Fill(c.ctx, deadline)
	if err != nil && c.ctx.Err() == nil {
		c.logFailedTLS(err)
		select {
		case <-c.broken: // the write was the first to learn what is wrong
			return c.writeErr
		default:
		}
	}
	return err
}

// logFailedTLS passes over a peer that only connects and leaves, as health checks do.
func (c *Conn) logFailedTLS(err error) {
	if secure, ok := c.Socket.(*tls.Conn); ok && !errors.Is(err, io.EOF) && !secure.ConnectionState().HandshakeComplete {
		c.server.Logger.Warn("refused a TLS connection", "protocol", c.server.protocol.Name, "client", c.Socket.RemoteAddr().String(), "reason", err)
	}
}

// Write sends data. One goroutine at a time may write, and after one failure every write fails.
func (c *Conn) Write(data []byte) error { return c.write(c.Socket.Write, data) }

// messageSocket is a WebSocket.
type messageSocket interface {
	WriteMessages(data []byte, ends []int) (int, error)
}

// IsWebSocket reports whether each write reaches the client as one message.
func (c *Conn) IsWebSocket() bool {
	_, ok := c.Socket.(messageSocket)
	return ok
}

// WriteText is Write, but on a WebSocket it cuts data at ends, and sends each part as a message: as text if it is valid UTF-8.
func (c *Conn) WriteText(data []byte, ends []int) error {
	if web, ok := c.Socket.(messageSocket); ok {
		return c.write(func(data []byte) (int, error) { return web.WriteMessages(data, ends) }, data)
	}
	return c.Write(data)
}

// Broken reports whether a write has failed. It is for the goroutine that writes.
func (c *Conn) Broken() bool { return c.writeErr != nil }

// write uses a timer and not a deadline, which could undo the deadline of the handshake or the goodbye.
func (c *Conn) write(send func([]byte) (int, error), data []byte) error {
	if c.writeErr != nil {
		return c.writeErr
	}
	timeout := socket.WriteTimeout(len(data))
	if c.WriteTimeout > 0 {
		timeout = min(timeout, c.WriteTimeout)
	}
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(timeout, c.Close)
	} else {
		c.watchdog.Reset(timeout)
	}
	_, err := send(data)
	if !c.watchdog.Stop() {
		err = ErrNotReading
	}
	if c.wrote = true; err != nil {
		c.failWrites(err)
	}
	return err
}

// failWrites does not end the reader. A client may publish and hang up without waiting, and whether its messages
// count must not depend on whether a heartbeat or a confirm happened to be written first. So the reader goes
// on to the end of its input, as after any hang-up, and is ended only if the broker keeps it waiting too long.
func (c *Conn) failWrites(err error) {
	c.writeErr = err
	close(c.broken)
	if errors.Is(err, os.ErrDeadlineExceeded) { // the client is still there, and may have half a frame
		c.Close()
	}
	timer := time.AfterFunc(DrainTimeout, func() { c.end(err) })
	context.AfterFunc(c.ctx, func() { timer.Stop() })
}

// BeginGoodbye returns the deadline for the last exchange with the client. End interrupts no read afterwards.
func (c *Conn) BeginGoodbye() (deadline time.Time) {
	c.stopInterrupting()
	deadline = time.Now().Add(CloseTimeout)
	_ = c.Socket.SetDeadline(deadline) // if it is closed, the next write says so
	return deadline
}

// Linger ends a goodbye by discarding input until the client hangs up. Closing a socket that
// has unread input resets the connection, and the client might never learn why it was closed.
func (c *Conn) Linger() {
	if half, ok := c.Socket.(interface{ CloseWrite() error }); ok && !c.Broken() && !c.ShuttingDown() && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, c.Socket)
	}
}

// AwaitHangUp ends a goodbye by leaving the whole socket for the client to close, until the goodbye's deadline.
// AMQP clients take even half of a close for a failure if it comes while they are still closing.
func (c *Conn) AwaitHangUp() {
	if !c.Broken() {
		_, _ = io.Copy(io.Discard, c.Socket)
	}
}
