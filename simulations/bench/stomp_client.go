package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const stompDestination = "/amq/queue/" + jobsQueue

// stompClient asks for a receipt for every message that it sends, and acknowledges many at a time.
type stompClient struct {
	socket net.Conn
	in     *bufio.Reader
	out    *bufio.Writer

	window, pending int // pending counts messages without a receipt, or without an acknowledgement
	sent            int
	ack, body       []byte
}

// dialToRead is dialUntilDone for a client that cannot watch ctx while it waits for a message.
func dialToRead(ctx context.Context, at load.Endpoint) (net.Conn, error) {
	socket, err := dialUntilDone(ctx, at)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })
	}
	return socket, err
}

func stompRoute(at load.Endpoint) load.Route {
	dial := func(ctx context.Context, window int) (*stompClient, error) {
		socket, err := dialToRead(ctx, at)
		if err != nil {
			return nil, err
		}
		c := &stompClient{socket: socket, in: bufio.NewReaderSize(socket, 64<<10), out: bufio.NewWriterSize(socket, 64<<10), window: window}
		fmt.Fprintf(c.out, "CONNECT\naccept-version:1.2\nhost:/\nlogin:%s\npasscode:%s\n\n\x00", at.Login.User, at.Login.Password)
		return c, c.expect("CONNECTED")
	}
	return load.Route{
		Publisher: func(ctx context.Context, window int) (load.Publisher, error) { return dial(ctx, window) },
		Consumer: func(ctx context.Context, window int) (load.Consumer, error) {
			c, err := dial(ctx, window)
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(c.out, "SUBSCRIBE\nid:0\ndestination:%s\nack:client\nprefetch-count:%d\n\n\x00", stompDestination, window)
			return c, c.Push()
		},
	}
}

// expect reads a frame, and keeps its body and its ack header. It first sends what has gathered, if it must wait.
func (c *stompClient) expect(command string) error {
	if c.in.Buffered() <= 1 { // a frame may be followed by a line end
		if err := c.Push(); err != nil {
			return err
		}
	}
	got, length := "", 0
	for {
		line, err := c.in.ReadSlice('\n')
		if err != nil {
			return err
		}
		name, value, _ := bytes.Cut(line[:len(line)-1], []byte(":"))
		switch {
		case got == "":
			got = string(name)
		case string(name) == "content-length":
			length, _ = strconv.Atoi(string(value)) // a wrong length spoils the body, which is checked
		case string(name) == "ack":
			c.ack = append(c.ack[:0], value...)
		case len(name) == 0:
			c.body = slices.Grow(c.body[:0], length+1)[:length+1]
			_, err := io.ReadFull(c.in, c.body)
			if c.body = c.body[:length]; err == nil && got != command {
				err = fmt.Errorf("expected %s, got %s: %.200s", command, got, c.body)
			}
			return err
		}
	}
}

func (c *stompClient) Publish(body []byte) error {
	if err := c.awaitReceipts(c.window - 1); err != nil {
		return err
	}
	c.sent, c.pending = c.sent+1, c.pending+1
	_, err := fmt.Fprintf(c.out, "SEND\ndestination:%s\npersistent:true\nreceipt:%d\ncontent-length:%d\n\n%s\x00", stompDestination, c.sent, len(body), body)
	return err
}

func (c *stompClient) Push() error  { return c.out.Flush() }
func (c *stompClient) Flush() error { return c.awaitReceipts(0) }

func (c *stompClient) awaitReceipts(most int) (err error) {
	for ; c.pending > most && err == nil; c.pending-- {
		err = c.expect("RECEIPT")
	}
	return err
}

func (c *stompClient) Next() ([]byte, error) {
	c.acknowledge(load.AckEvery(c.window))
	err := c.expect("MESSAGE")
	if err == nil {
		c.pending++
	}
	return c.body, err
}

func (c *stompClient) acknowledge(least int) {
	if c.pending >= least && c.ack != nil {
		fmt.Fprintf(c.out, "ACK\nid:%s\n\n\x00", c.ack)
		c.pending, _ = 0, c.Push() // the next read meets the same fault
	}
}

func (c *stompClient) Close() {
	c.acknowledge(1)
	c.socket.Close()
}
