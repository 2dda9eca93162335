package auth

import (
	"crypto/x509"
	"encoding/pem"
	"log/slog"
)

// InspectCertificate reads the files as a listener would, and gives the chain and the clients' authorities.
func InspectCertificate(files CertificateFiles) (chain, authorities []*x509.Certificate, err error) {
	c, err := LoadCertificate(files, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	parse := func(text []byte) (all []*x509.Certificate) {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				all = append(all, certificate)
			}
		}
		return all
	}
	return parse(c.contents[0]), parse(c.contents[2]), nil
}
