package transport

import (
	"crypto/tls"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

const (
	// AnyMember is the peer that an applicant dials. No site can have this name.
	AnyMember = "*"

	joinProtocol = "ferry-join"
)

// acceptConfig admits the network's sites, and under a protocol of its own the holder of an invitation.
func (e *Endpoint) acceptConfig() *tls.Config {
	trust := e.tlsConfig("")
	trust.NextProtos = append(trust.NextProtos, stripeProtocol, joinProtocol)
	verifySite := trust.VerifyConnection
	trust.VerifyConnection = func(state tls.ConnectionState) error {
		if state.NegotiatedProtocol == joinProtocol && len(state.PeerCertificates) > 0 {
			return e.site.VerifyRequest(state.PeerCertificates[0])
		}
		return verifySite(state)
	}
	return trust
}

func requestIn(state tls.ConnectionState, dialled bool) *identity.Request {
	if dialled || state.NegotiatedProtocol != joinProtocol {
		return nil
	}
	return identity.RequestIn(state.PeerCertificates[0])
}
