package mux

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// slowConn takes a millisecond for each write.
type slowConn struct{ net.Conn }

func (c slowConn) Write(data []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return c.Conn.Write(data)
}

func withPair(t *testing.T, test func(t *testing.T, dialler, acceptor *Session)) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		dialler, acceptor := New(slowConn{a}, true), New(slowConn{b}, false)
		go dialler.Run()
		go acceptor.Run()
		test(t, dialler, acceptor)
		dialler.Close(1, "done")
		time.Sleep(2 * goodbyeTimeout)
	})
}

func open(t *testing.T, from, to *Session) (out, in *Stream) {
	out, err := from.Open()
	if err == nil {
		in, err = to.Accept(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return out, in
}

func TestUrgentStreamWaitsForNeitherCreditNorBacklog(t *testing.T) {
	withPair(t, func(t *testing.T, dialler, acceptor *Session) {
		const size = 4 << 20
		bulk, bulkIn := open(t, dialler, acceptor)
		urgent, urgentIn := open(t, dialler, acceptor)
		urgent.Tune(1, 0)
		go func() { _, _ = bulk.Write(make([]byte, size)) }()
		for _, pause := range []time.Duration{3 * time.Millisecond, time.Minute} { // in full flow, then out of credit
			time.Sleep(pause)
			began := time.Now()
			go func() { _, _ = urgent.Write(make([]byte, 3*batchBytes)) }()
			if _, err := io.ReadFull(urgentIn, make([]byte, 3*batchBytes)); err != nil || time.Since(began) > 5*time.Millisecond {
				t.Errorf("three batches took %s: %v", time.Since(began), err)
			}
		}
		acceptor.mu.Lock()
		if held := bulkIn.unread.Len(); held != firstCreditBytes {
			t.Errorf("an unread stream holds %d bytes", held)
		}
		acceptor.mu.Unlock()
		if _, err := io.CopyN(io.Discard, bulkIn, size); err != nil {
			t.Error(err)
		}
	})
}

func TestStreamsEndAndAreForgotten(t *testing.T) {
	withPair(t, func(t *testing.T, dialler, acceptor *Session) {
		for range 3 * maxStreams {
			out, in := open(t, acceptor, dialler)
			_ = in.SetReadDeadline(time.Now().Add(time.Second))
			if _, err := in.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
			_ = in.SetDeadline(time.Time{})
			_, _ = out.Write([]byte("last words"))
			_ = out.Close()
			if got, err := io.ReadAll(in); err != nil || string(got) != "last words" {
				t.Fatalf("read %q, %v", got, err)
			}
			_ = in.Close()
		}
		acceptor.Close(6, "no")
		<-dialler.Context().Done()
		if closed, _ := errors.AsType[*ClosedError](context.Cause(dialler.Context())); closed == nil || *closed != (ClosedError{6, true, "no"}) {
			t.Errorf("the dialler heard %v", context.Cause(dialler.Context()))
		}
	})
}

// scripted is a peer that says its piece and hangs up.
type scripted struct {
	net.Conn
	in io.Reader
}

func (s scripted) Read(into []byte) (int, error) { return s.in.Read(into) }
func (scripted) Write(data []byte) (int, error)  { return len(data), nil }
func (scripted) SetDeadline(time.Time) error     { return nil }

func play(wire []byte) *Session {
	s := New(scripted{in: bytes.NewReader(wire)}, false)
	s.Run()
	return s
}

func TestWireFormatAndItsLimits(t *testing.T) {
	opened := "\x01\x01\x00"
	full := string(appendFrame(nil, dataFrame, 1, make([]byte, maxPayloadBytes)))
	for wire, want := range map[string]string{
		opened + "\x02\x01\x02hi" + "\x7f\x00\x01?" + "\x08\x02\x03bye":   "bye",
		opened + strings.Repeat(full, firstCreditBytes/maxPayloadBytes):   "EOF",
		opened + strings.Repeat(full, firstCreditBytes/maxPayloadBytes+1): "had credit for",
		opened + opened:         "not its to open",
		"\x01\x02\x00":          "not its to open",
		opened + "\x03\x01\x00": "malformed credit",
		string(binary.AppendUvarint([]byte{dataFrame, 1}, 1<<40)): "over the limit",
	} {
		if err := context.Cause(play([]byte(wire)).Context()); !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q ended with %q, not %q", wire, err, want)
		}
	}
}

func FuzzSession(f *testing.F) {
	f.Add([]byte("\x01\x01\x00\x02\x01\x02hi\x03\x01\x01\x7f\x04\x01\x00\x05\x00\x01x\x06\x09\x00\x07\x00\x00"))
	var many []byte
	for id := range uint64(4 * maxStreams) {
		many = appendFrame(many, openFrame, 2*id+1, nil)
	}
	f.Add(many)
	f.Fuzz(func(t *testing.T, wire []byte) {
		if s := play(wire); len(s.streams) > maxStreams {
			t.Errorf("the peer has %d streams open", len(s.streams))
		}
	})
}
