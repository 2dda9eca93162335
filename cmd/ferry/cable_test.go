package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// cable carries the UDP and TCP that are sent to a node's address to where it really listens, unless it is cut.
type cable struct {
	cut atomic.Bool
	// On Linux, a cut also stops the connections that the node's process makes through the other cables.
	pid    atomic.Int64
	others []*cable
}

func (c *cable) open(t *testing.T, front, back string) *cable {
	packets, err := net.ListenPacket("udp", front)
	if err != nil {
		t.Fatal(err)
	}
	streams, err := net.Listen("tcp", front)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = packets.Close(), streams.Close() })
	go c.carryPackets(t.Context(), packets, back)
	go func() {
		for caller, err := streams.Accept(); err == nil; caller, err = streams.Accept() {
			go c.carryStream(t.Context(), caller, back)
		}
	}()
	return c
}

// carryStream holds the bytes back while either end is cut off, as TCP does when packets vanish.
func (c *cable) carryStream(ctx context.Context, caller net.Conn, back string) {
	defer caller.Close()
	from := c.cableOf(caller)
	awaitWhole := func() {
		for (c.cut.Load() || from != nil && from.cut.Load()) && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	awaitWhole()
	callee, err := net.Dial("tcp", back)
	if err != nil {
		return
	}
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(gatedWriter{to, awaitWhole}, from) // it ends when either side does
		awaitWhole()
		to.Close()
	}
	go pour(caller, callee)
	pour(callee, caller)
}

type gatedWriter struct {
	to   io.Writer
	wait func()
}

func (w gatedWriter) Write(data []byte) (int, error) {
	w.wait()
	return w.to.Write(data)
}

// cableOf finds which other replica made a connection, from the sockets that its process has open.
func (c *cable) cableOf(caller net.Conn) *cable {
	table, _ := os.ReadFile("/proc/net/tcp")
	ports := func(address net.Addr) string { return fmt.Sprintf(":%04X", address.(*net.TCPAddr).Port) }
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) < 10 || !strings.HasSuffix(fields[1], ports(caller.RemoteAddr())) || !strings.HasSuffix(fields[2], ports(caller.LocalAddr())) {
			continue
		}
		isSocket := func(path string) bool { target, _ := os.Readlink(path); return target == "socket:["+fields[9]+"]" }
		for _, other := range c.others {
			if open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", other.pid.Load())); slices.ContainsFunc(open, isSocket) {
				return other
			}
		}
	}
	return nil
}

// carryPackets serves one caller, from whichever port it last used.
func (c *cable) carryPackets(ctx context.Context, socket net.PacketConn, back string) {
	called, _ := net.ResolveUDPAddr("udp", back)
	var caller net.Addr
	for buffer := make([]byte, 2048); ctx.Err() == nil; {
		n, from, err := socket.ReadFrom(buffer)
		if err != nil || c.cut.Load() {
			continue
		}
		if from.String() != back {
			caller = from
			_, _ = socket.WriteTo(buffer[:n], called)
		} else if caller != nil {
			_, _ = socket.WriteTo(buffer[:n], caller)
		}
	}
}
