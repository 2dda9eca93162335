package node

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// certificateNotice is how long before a certificate's end the status warns of it.
const certificateNotice = 7 * 24 * time.Hour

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
	for _, e := range endpoints(&n.config, &n.listeners) {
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

func (n *Node) reportCertificate(problem raise) {
	if n.certificate == nil {
		return
	}
	expires, fault := n.certificate.Health()
	if fault != nil {
		problem("certificate-unusable", "the TLS listeners keep their old certificate, because the new files cannot be used: %v", fault)
	}
	if time.Until(expires) < certificateNotice {
		problem("certificate-expiring", "the TLS certificate is valid until %s; replace its files, which needs no restart", expires.UTC().Format(time.RFC3339))
	}
}
