package auth

import (
	"crypto/tls"
	"net"
	"net/netip"
)

// Attempt is what a client presents, in any protocol.
type Attempt struct {
	Protocol string // "amqp", "mqtt", "stomp" or "http"
	// With both empty, the client is whoever its certificate names, or else guest. A token comes as the password.
	User, Password string
	Vhost          string
	Remote         net.Addr
	Local          net.Addr             // nil unless the client has the connection to itself
	TLS            *tls.ConnectionState // nil without TLS
	// Foreign marks a web page of another origin, or a web client that dialled a name that is not loopback. It is never guest.
	Foreign bool
	Name    string // the client's own name for itself, such as an MQTT client id
	// Properties is the encoded table in which an AMQP client describes itself.
	Properties []byte
	// Close ends the connection with the protocol's own error. Any goroutine may call it, more
	// than once, even before Connect has returned; it must not wait. Nil keeps the client off the list of connections.
	Close func(reason string)
}

// Over starts an Attempt with what a connection tells of itself: its addresses, TLS and
// Foreign. Call it after the first read, which is when a TLS handshake is complete.
func Over(conn net.Conn, protocol string) Attempt {
	attempt := Attempt{Remote: conn.RemoteAddr()}
	switch conn := conn.(type) {
	case *tls.Conn:
		state := conn.ConnectionState()
		attempt.TLS = &state
	case interface{ Attempt() Attempt }:
		attempt = conn.Attempt()
	}
	attempt.Protocol, attempt.Local = protocol, conn.LocalAddr()
	return attempt
}

// address is the client's IP address, or the zero one if it has none.
func (a Attempt) address() netip.Addr {
	if a.Remote == nil {
		return netip.Addr{}
	}
	peer, _ := netip.ParseAddrPort(a.Remote.String())
	return peer.Addr().Unmap().WithZone("")
}

// source is what counts as one address: whoever has an IPv6 address has its whole /64.
func (a Attempt) source() netip.Prefix {
	address := a.address()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}

func (a Attempt) anonymous() bool { return a.User == "" && a.Password == "" }

// certifiedName is the common name of the client's certificate, if a trusted authority signed it.
func (a Attempt) certifiedName() string {
	if a.TLS == nil || len(a.TLS.VerifiedChains) == 0 {
		return ""
	}
	return a.TLS.VerifiedChains[0][0].Subject.CommonName
}

func (a Attempt) checkGuest() error {
	switch {
	case !a.address().IsLoopback():
		return Refuse(ErrCredentials, "user 'guest' can only connect via localhost")
	case a.Foreign:
		return Refuse(ErrCredentials, "user 'guest' needs a loopback address in the URL and no proxy, and is closed to web pages of other origins")
	}
	return nil
}
