package replicas

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

const (
	// preamble comes before TLS, whose first byte is 22, so that the port can tell a replica from another site.
	preamble = 'R'
	protocol = "ferry-replica"

	handshakeTimeout = 5 * time.Second
	maxHelloBytes    = 2 * maxAdmissions * identity.MaxAdmissionBytes
	maxVerdictBytes  = 2 * identity.MaxVersionBytes
)

// Purpose says what a connection is for.
type Purpose string

// The purposes.
const (
	ForRaft   Purpose = "raft"
	ForClient Purpose = "client" // a client's connection, passed to the leader
	ForCheck  Purpose = "check"  // nothing follows the handshake
)

// After TLS each end sends a hello and then a verdict, the dialler first. Each is JSON after its length in four bytes.
type hello struct {
	Purpose Purpose      `json:"purpose,omitempty"`
	Version identity.Ref `json:"version"`
	InGroup bool         `json:"in_group,omitempty"`
	// Admissions are those of the site's machines that the sender knows, its own among them.
	Admissions [][]byte `json:"admissions,omitempty"`
}

type verdict struct {
	Signed  []byte `json:"signed,omitempty"` // the sender's version, if that is the newer
	Refusal string `json:"refusal,omitempty"`
}

// Conn is a connection to another replica of this site.
type Conn struct {
	*tls.Conn
	Replica string
	Purpose Purpose
	// InGroup is set if the peer was a member of a Raft group when it connected.
	InGroup bool

	socket  *batchingSocket
	key     ed25519.PublicKey
	release func()
}

// Close does not wait to say goodbye, since the peer may be frozen. CloseWrite does say it.
func (c *Conn) Close() error {
	c.release()
	return c.NetConn().Close()
}

func (e *Endpoint) tlsConfig() *tls.Config {
	site := e.Roster.site
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, ServerName: protocol,
		Certificates: []tls.Certificate{site.Certificate()}, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		DynamicRecordSizingDisabled: true,
		// The standard verification reads the clock; VerifyConnection replaces it.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the peer showed no certificate")
			}
			name, key, err := site.Identify(state.PeerCertificates[0])
			switch {
			case err != nil:
				return err
			case name != site.Name:
				return fmt.Errorf("the peer is site %q, and no replica of %q", name, site.Name)
			case key.Equal(site.Key()):
				return errors.New("the peer has this replica's own key; give each machine its own folder")
			}
			return nil
		},
	}
}

// handshake takes over the socket. The acceptor, which has read the preamble, gives no purpose.
func (e *Endpoint) handshake(ctx context.Context, socket net.Conn, purpose Purpose) (c *Conn, err error) {
	interrupt := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer func() {
		if !interrupt() {
			c, err = nil, ctx.Err()
		}
		if err != nil {
			_ = socket.Close()
		}
	}()
	_ = socket.SetDeadline(time.Now().Add(handshakeTimeout)) // if it is closed, the next call says so
	dialled := purpose != ""
	c = &Conn{Purpose: purpose, socket: &batchingSocket{Conn: socket}, release: func() {}}
	if c.Conn = tls.Server(c.socket, e.tlsConfig()); dialled {
		c.Conn = tls.Client(c.socket, e.tlsConfig())
		if _, err := socket.Write([]byte{preamble}); err != nil {
			return nil, err
		}
	}
	if err := c.Handshake(); err != nil {
		return nil, err
	}
	if err := e.greet(c, dialled); err != nil {
		return nil, err
	}
	return c, socket.SetDeadline(time.Time{})
}

func (e *Endpoint) greet(c *Conn, dialled bool) error {
	certificate, mine := c.ConnectionState().PeerCertificates[0], e.Roster.current()
	c.key = certificate.PublicKey.(ed25519.PublicKey) // the handshake has checked its type
	var theirs hello
	err := inTurn(dialled,
		func() error {
			return writeFrame(c, hello{c.Purpose, mine.Ref(), e.InGroup != nil && e.InGroup(), e.Roster.Admissions()})
		},
		func() error { return readFrame(c, maxHelloBytes, &theirs) })
	if err != nil {
		return err
	}
	e.Roster.LearnAdmissions(theirs.Admissions)
	if c.InGroup = theirs.InGroup; !dialled {
		c.Purpose = theirs.Purpose
	}
	var told, heard verdict
	tell := func() error {
		if mine.Ref().Compare(theirs.Version) > 0 && mayBeShown(mine, certificate, c.key) {
			told.Signed = mine.Bytes()
		}
		if c.Replica = e.Roster.name(c.key); c.Replica == "" {
			told.Refusal = fmt.Sprintf("topology version %d lists no replica of %s with that key", e.Roster.current().Number, e.Roster.site.Name)
		}
		return writeFrame(c, told)
	}
	hear := func() error {
		if err := readFrame(c, maxVerdictBytes, &heard); err != nil || heard.Signed == nil {
			return err
		}
		return e.Roster.Learn(heard.Signed)
	}
	// The end with the newer version speaks first, so that both judge by that one.
	order := mine.Ref().Compare(theirs.Version)
	switch err := inTurn(order > 0 || order == 0 && !dialled, tell, hear); {
	case err != nil:
		return err
	case told.Refusal != "":
		return errors.New(told.Refusal)
	case heard.Refusal != "":
		return fmt.Errorf("it refuses this replica: %.200q", heard.Refusal)
	}
	return nil
}

// mayBeShown lets a replica that has been removed learn that it has.
func mayBeShown(v *identity.Version, certificate *x509.Certificate, key ed25519.PublicKey) bool {
	return v.Recognises(certificate) && !v.Revokes(key)
}

func inTurn(writesFirst bool, write, read func() error) error {
	if !writesFirst {
		write, read = read, write
	}
	if err := write(); err != nil {
		return err
	}
	return read()
}

func writeFrame(to io.Writer, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		_, err = to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
	return err
}

func readFrame(from io.Reader, maxBytes uint32, into any) error {
	var size uint32
	if err := binary.Read(from, binary.BigEndian, &size); err != nil {
		return err
	}
	if size > maxBytes {
		return fmt.Errorf("the peer sent a frame of %d bytes, and the limit is %d", size, maxBytes)
	}
	var body bytes.Buffer // it grows only as bytes arrive
	if _, err := io.CopyN(&body, from, int64(size)); err != nil {
		return err
	}
	return json.Unmarshal(body.Bytes(), into)
}
