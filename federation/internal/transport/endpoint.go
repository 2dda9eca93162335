// Package transport makes authenticated connections between sites, by QUIC over
// one UDP socket or by TLS over TCP, and notices when they die. It knows sites
// by their certificates and nothing of topologies.
//
// It owns the link socket and the connections' lives; the mesh and package dial call it. No connection is handed
// on before its certificate is checked, and those that have not yet said what they are for are bounded.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

const (
	applicationProtocol = "ferry"

	// A stream's window grows to cover 150 ms at 1 Gbit/s, with room to spare.
	initialStreamWindowBytes = 1 << 20
	maxStreamWindowBytes     = 32 << 20
	// The connection's window exceeds what its streams can hold unread, so one
	// stalled stream never holds up another.
	connectionWindowBytes = 384 << 20
	maxStreams            = 64

	// quic-go's default is lost on paths with a 1,280-byte MTU.
	packetBytes = 1200

	acceptTimeout = 20 * time.Second
	// Watch finds dead connections. QUIC's own timeout is only a backstop.
	idleTimeout = 5 * time.Minute
)

// Most systems cap socket buffers below what quic-go asks for, and it says so on
// standard error, past any logger. Only this variable stops it.
func init() {
	const quiet = "QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING"
	if _, chosen := os.LookupEnv(quiet); !chosen {
		_ = os.Setenv(quiet, "true") // at worst the warning shows
	}
}

// Endpoint is a site's one socket.
type Endpoint struct {
	site      *identity.Site
	socket    net.PacketConn
	transport *quic.Transport
	listener  *quic.Listener
	ownTag    tag
	revision  atomic.Uint64
	listening sync.WaitGroup
	ctx       context.Context // ends at Close
	stop      context.CancelFunc

	sendErrors          sendErrors
	doubled             doubledPeers
	stripeHosts         stripeHosts
	ungreeted, unjoined pendingConns

	mu      sync.Mutex
	probers map[uint64]*Prober
}

// handshakeStart is the key under which an accepted connection's context holds the time of its first packet.
type handshakeStart struct{}

// Listen starts answering on socket, which Close leaves open.
func Listen(site *identity.Site, socket net.PacketConn) (*Endpoint, error) {
	resetKey := quic.StatelessResetKey(site.Secret("stateless reset"))
	e := &Endpoint{
		site:    site,
		socket:  socket,
		ownTag:  tagOf(site, site.Name),
		probers: map[uint64]*Prober{},
	}
	e.transport = &quic.Transport{
		Conn: e.sendErrors.wrap(socket, &e.doubled), StatelessResetKey: &resetKey,
		ConnContext: func(ctx context.Context, _ *quic.ClientInfo) (context.Context, error) {
			return context.WithValue(ctx, handshakeStart{}, time.Now()), nil
		},
	}
	listener, err := e.transport.Listen(e.acceptConfig(), quicConfig(acceptTimeout))
	if err != nil {
		return nil, fmt.Errorf("listen for links on %s: %w", socket.LocalAddr(), err)
	}
	e.listener = listener
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.listening.Go(e.serveProbes)
	return e, nil
}

// Close drops every remaining QUIC connection without a word to its peer.
func (e *Endpoint) Close() error {
	e.stop()
	err := e.transport.Close()
	e.listening.Wait()
	return err
}

// Accept returns the next connection from a site of this network. Call
// AcceptStreams on it before anything else.
func (e *Endpoint) Accept(ctx context.Context) (*Conn, error) {
	connection, err := e.listener.Accept(ctx)
	for err == nil && e.divertStripe(connection) {
		connection, err = e.listener.Accept(ctx)
	}
	if err != nil {
		return nil, err
	}
	c := newQUICConn(connection, false)
	if began, ok := connection.Context().Value(handshakeStart{}).(time.Time); ok {
		c.HandshakeTime = time.Since(began)
	}
	return c, nil
}

// Dial connects to the named site, giving up if no answer comes within timeout.
func (e *Endpoint) Dial(ctx context.Context, peer string, address net.Addr, timeout time.Duration) (*Conn, error) {
	began := time.Now()
	connection, err := e.transport.Dial(ctx, address, e.tlsConfig(peer), quicConfig(timeout))
	if err != nil {
		return nil, e.sendErrors.annotate(explain(err), address, began)
	}
	c := newQUICConn(connection, true)
	c.HandshakeTime = time.Since(began)
	if err := c.openStreams(); err != nil {
		return nil, err
	}
	return c, nil
}

func quicConfig(handshakePatience time.Duration) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:           handshakePatience,
		MaxIdleTimeout:                 idleTimeout,
		InitialPacketSize:              packetBytes,
		DisablePathMTUDiscovery:        true, // a size once raised is never lowered, so a narrower path would stall the link for good
		InitialStreamReceiveWindow:     initialStreamWindowBytes,
		MaxStreamReceiveWindow:         maxStreamWindowBytes,
		InitialConnectionReceiveWindow: connectionWindowBytes,
		MaxConnectionReceiveWindow:     connectionWindowBytes,
		MaxIncomingStreams:             maxStreams,
		MaxIncomingUniStreams:          -1,
		EnableDatagrams:                true,
	}
}

// tlsConfig admits the expected site, or any other site of the network if expected is empty.
func (e *Endpoint) tlsConfig(expected string) *tls.Config {
	protocol := applicationProtocol
	if expected == AnyMember {
		protocol, expected = joinProtocol, ""
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		ServerName:             applicationProtocol,
		Certificates:           []tls.Certificate{e.site.Certificate()},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// The standard verification reads the clock; VerifyConnection replaces it.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the peer showed no certificate")
			}
			name, _, err := e.site.Identify(state.PeerCertificates[0])
			switch {
			case err != nil:
				return err
			case expected != "" && name != expected:
				return fmt.Errorf("site %q answers at that address, not %q", name, expected)
			case name == e.site.Name:
				return errors.New("the peer has this site's own name")
			}
			return nil
		},
	}
}
