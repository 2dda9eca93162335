package websocket

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/scratch"
)

const (
	readBufferBytes = 32 << 10
	closeTimeout    = time.Second
)

// Conn is a WebSocket as a stream of bytes. It reads text and binary messages alike, and
// writes one message for each Write. As with TCP, a read that times out leaves it usable.
type Conn struct {
	net.Conn // the reading end of a pipe, because the library closes a WebSocket whose read is interrupted
	upgraded *websocket.Conn
	cork     *cork
	socket   net.Conn
	attempt  auth.Attempt
	closing  sync.Once
}

func newConn(upgraded *websocket.Conn, cork *cork, socket net.Conn, attempt auth.Attempt) *Conn {
	_ = socket.SetDeadline(time.Time{}) // fails only when closed, which the first read finds
	upgraded.SetReadLimit(-1)           // messages are streamed, and each protocol bounds its own frames
	reading, writing := net.Pipe()
	go func() {
		defer writing.Close()
		for {
			_, message, err := upgraded.Reader(context.Background())
			if err == nil {
				buffer := scratch.Get(readBufferBytes)
				_, err = io.CopyBuffer(writing, message, buffer[:readBufferBytes])
				scratch.Put(buffer)
			}
			if err != nil {
				return
			}
		}
	}()
	return &Conn{Conn: reading, upgraded: upgraded, cork: cork, socket: socket, attempt: attempt}
}

// Attempt is what auth.Over learns of the connection.
func (c *Conn) Attempt() auth.Attempt { return c.attempt }

// Write sends a binary message.
func (c *Conn) Write(message []byte) (int, error) { return c.write(websocket.MessageBinary, message) }

// WriteMessages sends the parts of data that stop at ends, each as one message, which is text if it is UTF-8.
func (c *Conn) WriteMessages(data []byte, ends []int) (written int, err error) {
	defer c.cork.on.Store(false)
	for i, end := range ends {
		kind := websocket.MessageBinary
		if utf8.Valid(data[written:end]) {
			kind = websocket.MessageText
		}
		c.cork.on.Store(i < len(ends)-1)
		if _, err := c.write(kind, data[written:end]); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}

func (c *Conn) write(kind websocket.MessageType, message []byte) (int, error) {
	if err := c.upgraded.Write(context.Background(), kind, message); err != nil {
		return 0, err
	}
	return len(message), nil
}

// Close says goodbye, and waits up to a second for the answer.
func (c *Conn) Close() error {
	c.closing.Do(func() {
		_ = c.Conn.Close()
		defer time.AfterFunc(closeTimeout, func() { _ = c.socket.Close() }).Stop()
		_ = c.upgraded.Close(websocket.StatusNormalClosure, "") // the socket is closed either way
	})
	return nil
}

// LocalAddr is the socket's.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// RemoteAddr is the socket's.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// SetReadDeadline never fails, so that it is the read that reports the end of the stream.
func (c *Conn) SetReadDeadline(deadline time.Time) error {
	_ = c.Conn.SetReadDeadline(deadline)
	return nil
}

// SetWriteDeadline is the socket's.
func (c *Conn) SetWriteDeadline(deadline time.Time) error { return c.socket.SetWriteDeadline(deadline) }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(deadline time.Time) error {
	_ = c.SetReadDeadline(deadline)
	return c.SetWriteDeadline(deadline)
}
