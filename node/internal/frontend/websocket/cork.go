package websocket

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/scratch"
)

// maxCorkedBytes bounds what a cork holds back.
const maxCorkedBytes = 128 << 10

// closeFrame is the first byte of one.
const closeFrame = 0x88

// cork lies under the library, which writes each message separately, and lets many small messages share a system call.
// The library makes one Write at a time, for its own pongs too.
type cork struct {
	socket net.Conn
	on     atomic.Bool // another message follows at once
	held   []byte
}

func (c *cork) Write(data []byte) (int, error) {
	fits := len(c.held)+len(data) <= maxCorkedBytes
	on := c.on.Load() && !bytes.HasPrefix(data, []byte{closeFrame}) // no message can follow that
	if fits && (on || c.held != nil) {
		if c.held = scratch.Append(c.held, data, maxCorkedBytes); on {
			return len(data), nil
		}
		return len(data), c.flush()
	}
	if err := c.flush(); err != nil {
		return 0, err
	}
	return c.socket.Write(data)
}

func (c *cork) flush() (err error) {
	if c.held != nil {
		_, err = c.socket.Write(c.held)
		scratch.Put(c.held)
		c.held = nil
	}
	return err
}

// corkedResponse puts a cork in place when the library takes the socket over.
type corkedResponse struct {
	http.ResponseWriter
	cork *cork
}

func (r corkedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	socket, buffers, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.cork.socket, err = socket, buffers.Flush()
		buffers.Writer.Reset(r.cork)
	}
	return socket, buffers, err
}
