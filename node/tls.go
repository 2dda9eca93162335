package node

import (
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// TLS names the PEM files of the TLS listeners. The node follows changes to them while it runs.
type TLS struct {
	Cert, Key         string // the chain, leaf first, and its private key
	ClientCA          string // the authorities whose client certificates may log in; empty: none
	RequireClientCert bool   // refuse the handshake of a client that has none
}

func tlsSettings() []setting {
	return []setting{
		fileSetting("tls_cert", func(c *Config) *string { return &c.TLS.Cert }),
		fileSetting("tls_key", func(c *Config) *string { return &c.TLS.Key }),
		fileSetting("tls_client_ca", func(c *Config) *string { return &c.TLS.ClientCA }),
		{name: "tls_require_client_cert", read: func(c *Config, value tomlfile.Value) { c.TLS.RequireClientCert, _ = value.Bool() }},
	}
}

// fileSetting is a path: from the site's folder in node.toml, and from the working directory elsewhere.
func fileSetting(name string, field func(*Config) *string) setting {
	return setting{
		name: name,
		read: func(c *Config, value tomlfile.Value) { *field(c) = c.readPath(value) },
		set: func(c *Config, text string) (mistake, fix string) {
			*field(c) = text
			return "", ""
		},
	}
}

func (c *Config) readPath(value tomlfile.Value) string {
	path, _ := value.Text()
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}

func (n *Node) loadCertificate() (err error) {
	files, wantedBy := n.config.TLS, ""
	for _, e := range endpoints(&n.config, new(Listeners)) {
		if e.secure && e.wanted() != "off" {
			wantedBy = e.setting
		}
	}
	switch {
	case wantedBy == "" && files == TLS{}:
		return nil
	case wantedBy == "":
		return errors.New(`there are TLS settings but no TLS listener; give "amqps" or "https" a HOST:PORT, or remove them`)
	case files.Cert == "" || files.Key == "":
		return fmt.Errorf(`%q needs a certificate; set "tls_cert" and "tls_key" to its PEM files`, wantedBy)
	case files.RequireClientCert && files.ClientCA == "":
		return errors.New(`"tls_require_client_cert" needs "tls_client_ca", the PEM file of the authorities that sign clients' certificates`)
	}
	n.certificate, err = auth.LoadCertificate(auth.CertificateFiles{
		Cert: files.Cert, Key: files.Key, ClientCA: files.ClientCA, Require: files.RequireClientCert,
	}, n.config.Logger)
	if err != nil {
		return fmt.Errorf("load the TLS certificate: %w", err)
	}
	return nil
}

// Certificates reads the files as a node would, and gives the listeners' chain and the authorities of clients.
func (t TLS) Certificates() (chain, authorities []*x509.Certificate, err error) {
	if t.Cert == "" || t.Key == "" {
		return nil, nil, errors.New(`"tls_cert" and "tls_key" must both be set`)
	}
	return auth.InspectCertificate(auth.CertificateFiles{Cert: t.Cert, Key: t.Key, ClientCA: t.ClientCA})
}
