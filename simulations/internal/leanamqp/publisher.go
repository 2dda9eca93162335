package leanamqp

import (
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/store/wake"
)

// writeBytes is how much a publisher gathers for one system call.
const writeBytes = 64 << 10

// Publisher pipelines persistent messages to one exchange and key. One goroutine may use it.
type Publisher struct {
	conn    *conn
	publish []byte // the method frame, which is the same for every message
	window  uint64
	sent    uint64

	confirmed atomic.Uint64 // every message up to this one is confirmed
	progress  wake.Signal
	done      chan struct{}
	err       error // set before done closes
}

// NewPublisher starts a publisher that keeps at most window messages unconfirmed.
// Closing the socket ends it.
func NewPublisher(socket net.Conn, login Login, exchange, key string, window int) (*Publisher, error) {
	c, err := open(socket, login)
	if err != nil {
		return nil, err
	}
	if err := c.call(workChannel, confirmSelect, "\x00"); err != nil {
		return nil, err
	}
	p := &Publisher{
		conn:     c,
		publish:  appendMethod(nil, workChannel, basicPublish, []byte("\x00\x00"+short(exchange)+short(key)+"\x00")),
		window:   uint64(window),
		progress: wake.NewSignal(),
		done:     make(chan struct{}),
	}
	go func() {
		p.err = p.readConfirms()
		close(p.done)
	}()
	return p, nil
}

// Publish copies the body into the send buffer, waiting first if the window is full.
func (p *Publisher) Publish(body []byte) error {
	if err := p.awaitUnconfirmed(p.window - 1); err != nil {
		return err
	}
	// Class basic, weight, body size, then the one property: delivery mode 2.
	header := [15]byte{1: 60, 12: 0x10, 14: 2}
	wire.PutUint64(header[4:], uint64(len(body)))
	c := p.conn
	c.out = appendFrame(append(c.out, p.publish...), frameHeader, workChannel, header[:])
	for part := range slices.Chunk(body, c.frameBytes-framePrefixBytes-1) {
		c.out = appendFrame(c.out, frameBody, workChannel, part)
	}
	p.sent++
	if len(c.out) < writeBytes {
		return nil
	}
	return c.flush()
}

// Push sends what Publish has gathered.
func (p *Publisher) Push() error { return p.conn.flush() }

// Finish ends the connection, without waiting for confirms.
func (p *Publisher) Finish() error {
	err := p.conn.goodbye()
	if err == nil {
		<-p.done // the broker's agreement ends the reader
	}
	return err
}

// Flush returns once the broker has confirmed every message.
func (p *Publisher) Flush() error { return p.awaitUnconfirmed(0) }

func (p *Publisher) awaitUnconfirmed(most uint64) error {
	for p.sent-p.confirmed.Load() > most {
		if err := p.conn.flush(); err != nil {
			return err
		}
		select {
		case <-p.progress:
		case <-p.done:
			return p.err
		}
	}
	return nil
}

func (p *Publisher) readConfirms() error {
	var through uint64
	early := map[uint64]bool{} // confirmed out of order; at most a window of them
	for {
		got, arguments, err := p.conn.readMethod()
		switch {
		case err != nil:
			return err
		case got == basicNack:
			return errors.New("the broker refused a message")
		case got != basicAck || len(arguments) < 9:
			return unexpected(got)
		}
		tag, multiple := wire.Uint64(arguments), arguments[8]&1 != 0
		if tag > through+p.window {
			return errors.New("the broker confirmed a message that was not sent")
		}
		if !multiple && tag > through+1 {
			early[tag] = true
			continue
		}
		for through < tag || early[through+1] {
			through++
			delete(early, through)
		}
		p.confirmed.Store(through)
		p.progress.Raise()
	}
}
