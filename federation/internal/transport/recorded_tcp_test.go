package transport

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// A recording in tcp/ is all that each end of one conversation sent, inside TLS.

// says gives what an end writes on the three standing streams. The dialler's needs more than the first credit.
func says(dialled bool) [3]string {
	if dialled {
		return [3]string{"hello", "receipt", strings.Repeat("batch\n", 44_000)}
	}
	return [3]string{"welcome", "another receipt", "another batch"}
}

// converse runs one end of the conversation, up to its goodbye.
func converse(t *testing.T, e *Endpoint, socket net.Conn, dialled bool) (c *Conn, err error) {
	if dialled {
		c, err = e.DialTCP(t.Context(), "hub", socket, timeout)
	} else if c, err = e.secure(t.Context(), socket, "", timeout); err == nil {
		err = c.AcceptStreams(t.Context())
	}
	if err != nil {
		return nil, err
	}
	expect := func(from io.Reader, want string) {
		got := make([]byte, len(want))
		if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
			t.Errorf("read %.20q in place of %.20q: %v", got, want, err)
		}
	}
	gossiped := make(chan string, 2)
	go c.Serve(Handlers{
		GossipPacket: func(packet []byte) { gossiped <- string(packet) },
		GossipStream: func(stream net.Conn) {
			expect(stream, "question")
			_, _ = stream.Write([]byte("answer"))
			_ = stream.Close()
			gossiped <- "rumour"
		},
	})
	streams := []Stream{c.Control, c.Receipts, c.Data}
	for i, stream := range streams {
		if _, err := io.WriteString(stream, says(dialled)[i]); err != nil {
			return nil, err
		}
	}
	c.SendGossip([]byte("rumour"))
	exchange, err := c.OpenGossip()
	if err != nil {
		return nil, err
	}
	_, _ = exchange.Write([]byte("question"))
	if answer, err := io.ReadAll(exchange); err != nil || string(answer) != "answer" {
		t.Errorf("the answer is %q, %v", answer, err)
	}
	for i, stream := range streams {
		expect(stream, says(!dialled)[i])
	}
	for range 2 {
		select {
		case got := <-gossiped:
			expect(strings.NewReader(got), "rumour")
		case <-c.Context().Done():
			return nil, c.Err()
		}
	}
	return c, nil
}

// Some kinds of frame, as the released format numbers them.
const kindData, kindCredit, kindEnd, kindPing, kindPong, kindClose = 2, 3, 4, 6, 7, 8

type subject struct {
	kind   byte
	number uint64
}

type tcpFrame struct {
	subject
	body []byte
}

func (f tcpFrame) bytes() []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint([]byte{f.kind}, f.number), uint64(len(f.body))), f.body...)
}

func eachFrame(from io.Reader, take func(tcpFrame)) {
	for in := bufio.NewReader(from); ; {
		kind, _ := in.ReadByte()
		number, _ := binary.ReadUvarint(in)
		size, err := binary.ReadUvarint(in)
		if err != nil || size > 16<<10 {
			return
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(in, body); err != nil {
			return
		}
		take(tcpFrame{subject{kind, number}, body})
	}
}

// transcript is what one end has sent, apart from how timing has cut and ordered it.
type transcript struct {
	t      *testing.T
	mu     sync.Mutex
	said   map[subject]string
	credit map[uint64]uint64
	ponged bool
	whole  []byte
}

func newTranscript(t *testing.T) *transcript {
	return &transcript{t: t, said: map[subject]string{}, credit: map[uint64]uint64{}}
}

func (s *transcript) note(f tcpFrame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.whole = append(s.whole, f.bytes()...); f.kind {
	case kindCredit:
		more, _ := binary.Uvarint(f.body)
		s.credit[f.number] += more
	case kindPing:
	case kindPong:
		s.ponged = true
	default:
		s.said[f.subject] += string(f.body)
	}
}

func (s *transcript) await(what string, holds func() bool) {
	s.t.Helper()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		held := holds()
		s.mu.Unlock()
		if held {
			return
		}
		if time.Since(began) > timeout {
			s.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// start runs a live end. Once it has had its say, finish gives its connection.
func start(t *testing.T, e *Endpoint, socket net.Conn, dialled bool) (finish func() *Conn) {
	var c *Conn
	ended := make(chan error, 1)
	go func() {
		var err error
		c, err = converse(t, e, socket, dialled)
		ended <- err
	}()
	return func() *Conn {
		check(t, <-ended)
		return c
	}
}

func recordTCP(t *testing.T) (dialler, acceptor []byte) {
	hub, edge := listenPair(t)
	atEdge, nearEdge := socketPair(t)
	nearHub, atHub := socketPair(t)
	tap := func(from, to net.Conn) *transcript {
		s := newTranscript(t)
		go eachFrame(io.TeeReader(from, to), s.note)
		return s
	}
	toEdge, toHub := tls.Server(nearEdge, keysOf(hub)), tls.Client(nearHub, keysOf(edge, "ferry"))
	up, down := tap(toEdge, toHub), tap(toHub, toEdge)
	dialling, accepting := start(t, edge, atEdge, true), start(t, hub, atHub, false)
	c, _ := dialling(), accepting()
	down.await("a pong", func() bool { return down.ponged })
	up.await("a pong", func() bool { return up.ponged })
	c.Close(Leaving, "goodbye")
	up.await("the goodbye", func() bool { dialler = up.whole; return up.said[subject{kindClose, 2}] != "" })
	down.await("the rest", func() bool { acceptor = down.whole; return true })
	return dialler, acceptor
}

func TestRecordedConversationsOverTCPAreUnderstoodAndRepeated(t *testing.T) {
	eachRecording(t, "tcp", ".dialler", ".acceptor", func(t *testing.T, dialler, acceptor []byte) {
		t.Run("dialling", func(t *testing.T) { playTCP(t, true, acceptor, dialler) })
		t.Run("accepting", func(t *testing.T) { playTCP(t, false, dialler, acceptor) })
	})
}

// playTCP plays one recorded end to a live one, which must say what the other recorded end did.
func playTCP(t *testing.T, liveDials bool, played, expected []byte) {
	hub, edge := listenPair(t)
	near, far := socketPair(t)
	live, standIn := hub, tls.Client(far, keysOf(edge, "ferry"))
	if liveDials {
		live, standIn = edge, tls.Server(far, keysOf(hub))
	}
	want, got := newTranscript(t), newTranscript(t)
	eachFrame(bytes.NewReader(expected), want.note)
	finish := start(t, live, near, liveDials)
	go eachFrame(standIn, func(f tcpFrame) {
		if got.note(f); f.kind == kindPing {
			_, _ = standIn.Write(tcpFrame{subject: subject{kindPong, f.number}}.bytes())
		}
	})

	var goodbye []byte
	sent := map[uint64]uint64{}
	eachFrame(bytes.NewReader(played), func(f tcpFrame) {
		data, theirs := subject{kindData, f.number}, (f.number%2 == 1) == liveDials
		switch {
		case f.kind == kindClose:
			goodbye = f.bytes()
			return
		case f.kind == kindCredit && theirs:
			got.await("a stream", func() bool { return got.said[data] != "" })
		case f.kind == kindEnd || f.kind == kindData && theirs:
			got.await("what it answers", func() bool { return got.said[data] == want.said[data] })
		case f.kind == kindData:
			sent[f.number] += uint64(len(f.body))
			got.await("credit", func() bool { return sent[f.number] <= 256<<10+got.credit[f.number] })
		}
		_, err := standIn.Write(f.bytes())
		check(t, err)
	})
	c := finish()
	farewell, wantsFarewell := subject{kindClose, 2}, want.said[subject{kindClose, 2}]
	delete(want.said, farewell)
	got.await("all that was recorded", func() bool { return got.ponged && maps.Equal(got.said, want.said) })
	if protocol := standIn.ConnectionState().NegotiatedProtocol; protocol != "ferry" {
		t.Errorf("the protocol is %q", protocol)
	}
	if liveDials {
		c.Close(Leaving, "goodbye")
		got.await("the goodbye", func() bool { return got.said[farewell] == wantsFarewell })
		return
	}
	_, err := standIn.Write(goodbye)
	check(t, err)
	<-c.Context().Done()
	if closed, ok := errors.AsType[*ClosedError](c.Err()); !ok || *closed != (ClosedError{Leaving, true, "goodbye"}) {
		t.Errorf("it ended with %v", c.Err())
	}
}
