package node_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// gateway puts a stand-alone broker behind an address that outlasts its restarts, and can end TLS or lose bytes.
type gateway struct {
	*site
	address                   string
	target                    atomic.Pointer[string] // nil: connections are dropped
	loseRequests, loseReplies atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
}

func newGateway(t *testing.T, secure *tls.Config) *gateway {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	g := &gateway{site: standalone(t), address: listener.Addr().String()}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	g.open()
	var running sync.WaitGroup
	running.Go(func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			running.Go(func() { g.relay(front) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		g.shut()
		running.Wait()
	})
	return g
}

func (g *gateway) open() {
	g.loseRequests.Store(false)
	g.loseReplies.Store(false)
	g.target.Store(new(g.Status().Listeners.AMQP))
}

func (g *gateway) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.target.Store(nil)
	for _, conn := range g.conns {
		_ = conn.Close()
	}
}

func (g *gateway) relay(front net.Conn) {
	defer func() { _ = front.Close() }()
	g.mu.Lock()
	g.conns = append(g.conns, front)
	target := g.target.Load()
	g.mu.Unlock()
	if target == nil {
		return
	}
	back, err := net.Dial("tcp", *target)
	if err != nil {
		return
	}
	var copying sync.WaitGroup
	for _, way := range []struct {
		to   lossy
		from net.Conn
	}{{lossy{back, &g.loseRequests}, front}, {lossy{front, &g.loseReplies}, back}} {
		copying.Go(func() {
			_, _ = io.Copy(way.to, way.from)
			_ = way.to.Close()
		})
	}
	copying.Wait()
}

type lossy struct {
	io.WriteCloser
	lose *atomic.Bool
}

func (l lossy) Write(data []byte) (int, error) {
	if l.lose.Load() {
		return len(data), nil
	}
	return l.WriteCloser.Write(data)
}

// credential is a self-signed certificate for 127.0.0.1.
type credential struct {
	tls.Certificate
	pool            *x509.CertPool
	certPEM, keyPEM []byte
}

func newCredential(t *testing.T) (c credential) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	c.certPEM, c.keyPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	c.Certificate, err = tls.X509KeyPair(c.certPEM, c.keyPEM)
	check(t, err)
	c.pool = x509.NewCertPool()
	c.pool.AddCert(c.Leaf)
	return c
}

// install replaces a file of the site's in one step.
func (s *site) install(name string, content []byte) {
	path := filepath.Join(s.dir, name)
	check(s.t, os.WriteFile(path+".new", content, 0o600))
	check(s.t, os.Rename(path+".new", path))
}
