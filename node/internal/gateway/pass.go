package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/socket"
)

const (
	maxHeaderBytes = 1 << 20 // room for a long chain of certificates
	spliceBytes    = 16 << 10
	taken          = 1
)

// header is the first thing on a passed connection, as JSON after its length in four bytes.
// The leader answers with one byte once a front end will take it. The client's own bytes follow.
type header struct {
	Protocol string     `json:"protocol"`
	Remote   string     `json:"remote"`
	Local    string     `json:"local"`
	TLS      *tlsHeader `json:"tls,omitempty"`
}

type tlsHeader struct {
	Version     uint16 `json:"version"`
	CipherSuite uint16 `json:"cipher_suite"`
	ServerName  string `json:"server_name,omitempty"`
	// Chain is the client's certificate and its issuers, only if the follower has verified them.
	Chain [][]byte `json:"chain,omitempty"`
}

// describe completes the client's TLS handshake, if it has one.
func describe(ctx context.Context, protocol string, client net.Conn) (header, error) {
	h := header{Protocol: protocol, Remote: client.RemoteAddr().String(), Local: client.LocalAddr().String()}
	secured, ok := client.(*tls.Conn)
	if !ok {
		return h, nil
	}
	ctx, cancel := context.WithTimeout(ctx, frontend.HandshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		return h, err
	}
	state := secured.ConnectionState()
	h.TLS = &tlsHeader{Version: state.Version, CipherSuite: state.CipherSuite, ServerName: state.ServerName}
	if len(state.VerifiedChains) > 0 {
		for _, certificate := range state.VerifiedChains[0] {
			h.TLS.Chain = append(h.TLS.Chain, certificate.Raw)
		}
	}
	return h, nil
}

// passer returns how to offer one client to a leader. Nothing of the client's has been sent if that fails.
func (g *Gateway) passer(who header) func(context.Context, *route) (net.Conn, error) {
	return func(ctx context.Context, r *route) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(r.ctx, cancel)()
		upstream, err := g.config.Dial(ctx, r.leader)
		if err != nil {
			return nil, err
		}
		interrupt := context.AfterFunc(ctx, func() { _ = upstream.Close() })
		body, _ := json.Marshal(who) // plain values cannot fail
		if _, err = upstream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)); err == nil {
			_, err = io.ReadFull(upstream, make([]byte, 1))
		}
		if !interrupt() {
			return nil, ctx.Err()
		} else if err != nil {
			_ = upstream.Close()
			return nil, err
		}
		return upstream, nil
	}
}

// ServePassed takes over a connection on which another replica passes a client. It hangs up unless this one leads.
// The connection is closed when ctx ends, which it should once that replica has gone silent.
func (g *Gateway) ServePassed(ctx context.Context, conn net.Conn) {
	interrupt := context.AfterFunc(g.ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * leaderWait)) // if it is closed, the read says so
	client, err := readPassed(conn)
	var serve func(net.Conn)
	if err == nil {
		if r, _ := g.find(g.ctx, leaderWait, nil); r != nil && client.protocol == httpProtocol {
			serve = g.passedHTTP.Give
		} else if r != nil {
			serve = r.local.Protocols[client.protocol]
		}
	}
	if serve != nil {
		_, err = conn.Write([]byte{taken})
	}
	if !interrupt() || serve == nil || err != nil || conn.SetDeadline(time.Time{}) != nil {
		_ = conn.Close()
		return
	}
	client.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() })
	serve(client)
}

// passedConn is a client's connection as the leader sees it.
type passedConn struct {
	net.Conn
	protocol      string
	remote, local address
	tls           *tls.ConnectionState
	unwatch       func() bool
}

func readPassed(conn net.Conn) (*passedConn, error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxHeaderBytes {
		return nil, fmt.Errorf("a client's description of %d bytes is too long", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	var h header
	if err := json.Unmarshal(body, &h); err != nil {
		return nil, err
	}
	c := &passedConn{Conn: conn, protocol: h.Protocol, remote: address(h.Remote), local: address(h.Local)}
	if h.TLS == nil {
		return c, nil
	}
	c.tls = &tls.ConnectionState{HandshakeComplete: true, Version: h.TLS.Version, CipherSuite: h.TLS.CipherSuite, ServerName: h.TLS.ServerName}
	for _, der := range h.TLS.Chain {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		c.tls.PeerCertificates = append(c.tls.PeerCertificates, certificate)
		c.tls.VerifiedChains = [][]*x509.Certificate{c.tls.PeerCertificates}
	}
	return c, nil
}

// The addresses are always the client's, since the follower's own may well be a loopback one.
func (c *passedConn) RemoteAddr() net.Addr { return c.remote }
func (c *passedConn) LocalAddr() net.Addr  { return c.local }

// Attempt is what auth.Over asks of a connection that is not the client's own socket.
func (c *passedConn) Attempt() auth.Attempt { return auth.Attempt{Remote: c.remote, TLS: c.tls} }

func (c *passedConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}

func (c *passedConn) CloseWrite() error { return closeWrite(c.Conn) }

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

// splice copies both ways until the leader has finished with the client, or ctx ends.
func splice(ctx context.Context, client, upstream net.Conn) {
	closeBoth := func() {
		hangUp(client)
		_ = upstream.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// A client may publish and hang up at once, so all that it wrote goes first.
		if pour(upstream, client) != nil {
			_, _ = io.Copy(io.Discard, client)
		}
		_ = closeWrite(upstream)
	}()
	if pour(patientConn{client}, upstream) != nil {
		// The client has gone, or has stopped reading. What it has sent still counts.
		grace := time.AfterFunc(frontend.DrainTimeout, closeBoth)
		defer grace.Stop()
		_, _ = io.Copy(io.Discard, upstream)
	}
	// Closing a socket with unread input resets it, and the client might never read the leader's goodbye.
	linger := time.AfterFunc(frontend.CloseTimeout, closeBoth)
	defer linger.Stop()
	_ = closeWrite(client)
	<-sent
}

// pour copies until its source ends, and returns only the error of a write.
func pour(to io.Writer, from io.Reader) error {
	buffer := make([]byte, spliceBytes/8) // most clients are idle, or send little
	for {
		n, ended := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if ended != nil {
			return nil
		}
		if n == len(buffer) && n < spliceBytes {
			buffer = make([]byte, spliceBytes)
		}
	}
}

// patientConn gives up on a client that does not read what is written.
type patientConn struct{ net.Conn }

func (c patientConn) Write(data []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(socket.WriteTimeout(len(data)))) // if it is closed, the write says so
	return c.Conn.Write(data)
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// hangUp does not wait to write TLS's goodbye.
func hangUp(client net.Conn) {
	if secured, ok := client.(*tls.Conn); ok {
		client = secured.NetConn()
	}
	_ = client.Close()
}
