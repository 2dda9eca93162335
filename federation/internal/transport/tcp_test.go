package transport

import (
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener accepts in-memory connections that claim to come from any address.
type pipeListener struct {
	net.Listener
	incoming chan net.Conn
}

type sourcedConn struct {
	net.Conn
	source net.Addr
}

func (c sourcedConn) RemoteAddr() net.Addr { return c.source }

func (l pipeListener) Close() error {
	close(l.incoming)
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.incoming; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// connect returns a channel that is closed when the listener's side hangs up.
func (l pipeListener) connect(source byte) <-chan struct{} {
	near, far := net.Pipe()
	l.incoming <- sourcedConn{far, &net.TCPAddr{IP: net.IPv4(127, 0, 0, source)}}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, near)
		close(ended)
	}()
	return ended
}

func TestSilentStrangersAreBoundedInNumberAndTime(t *testing.T) {
	hub, _ := listenPair(t)
	synctest.Test(t, func(t *testing.T) {
		listener := pipeListener{incoming: make(chan net.Conn)}
		go hub.ServeTCP(t.Context(), listener, func(*Conn) { t.Error("a stranger got in") })
		all := []<-chan struct{}{listener.connect(1)}
		for range maxHandshakes + 50 {
			all = append(all, listener.connect(2))
		}
		stillOpen := func(conns []<-chan struct{}) (count int) {
			synctest.Wait()
			for _, ended := range conns {
				select {
				case <-ended:
				default:
					count++
				}
			}
			return count
		}
		if open, lone := stillOpen(all), stillOpen(all[:1]); open != maxHandshakes || lone != 1 {
			t.Errorf("%d are open, and %d of the other source's one", open, lone)
		}
		time.Sleep(handshakeTimeout)
		if open := stillOpen(all); open != 0 {
			t.Errorf("%d outlived the timeout", open)
		}
	})
}

func TestTCPAdmitsOnlyItsOwnNetworkAndCarriesGossip(t *testing.T) {
	hub, edge := listenPair(t)
	_, stranger := listenPair(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	accepted := make(chan *Conn, 4)
	go hub.ServeTCP(t.Context(), listener, func(conn *Conn) { accepted <- conn })
	connect := func() net.Conn {
		socket, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}

	// The stranger checks nothing itself, so the refusal can only be the hub's.
	trusting := stranger.tlsConfig("hub")
	trusting.VerifyConnection = nil
	if _, err := tls.Client(connect(), trusting).Read(make([]byte, 1)); CodeOf(explain(err)) != Refused {
		t.Errorf("the stranger got %v", err)
	}
	if _, err := edge.DialTCP(t.Context(), "other", connect(), time.Minute); CodeOf(err) != Refused {
		t.Errorf("dialling another site at the hub's address gave %v", err)
	}
	out, err := edge.DialTCP(t.Context(), "hub", connect(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	in := <-accepted
	if err := in.AcceptStreams(t.Context()); err != nil || !in.Key.Equal(edge.site.Key()) || !in.OverTCP() {
		t.Fatalf("the first connection accepted is %+v, %v", in, err)
	}
	expectGossip(t, in, out)
}

func expectGossip(t *testing.T, from, to *Conn) {
	heard := make(chan string, 1)
	go from.Watch()
	go to.Serve(Handlers{
		GossipPacket: func(packet []byte) { heard <- string(packet) },
		GossipStream: func(stream net.Conn) {
			_, _ = stream.Write([]byte("an answer"))
			_ = stream.Close()
		},
	})
	from.SendGossip([]byte("a rumour"))
	stream, err := from.OpenGossip()
	if err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(stream); string(answer) != "an answer" || <-heard != "a rumour" {
		t.Errorf("read %q, %v", answer, err)
	}
}
