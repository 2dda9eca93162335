package node

import (
	"crypto/x509"
	"errors"

	"github.com/ferrymq/ferry/node/internal/auth"
)

// Certificates reads the files as a node would, and gives the listeners' chain and the authorities of clients.
func (t TLS) Certificates() (chain, authorities []*x509.Certificate, err error) {
	if t.Cert == "" || t.Key == "" {
		return nil, nil, errors.New(`"tls_cert" and "tls_key" must both be set`)
	}
	return auth.InspectCertificate(auth.CertificateFiles{Cert: t.Cert, Key: t.Key, ClientCA: t.ClientCA})
}
