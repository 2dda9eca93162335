package apiclient

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"

	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

// Login holds the flags with which a command logs in and verifies the node's certificate.
// No flag takes a secret itself, because other users of a machine can read its command lines.
type Login struct {
	User, PasswordFile, TokenFile string
	CAFile, CertFile, KeyFile     string
}

// Credentials are what a command presents. The zero value is guest.
type Credentials struct {
	User, Password, Token string
	TLS                   *tls.Config // nil unless the URL asks for TLS
}

// Resolve reads the credentials for a URL. It prefers flags to the URL, and the URL to variables.
func (o *Login) Resolve(target *url.URL) (c Credentials, err error) {
	if c.TLS, err = o.resolveTLS(target); err != nil {
		return c, err
	}
	named := cmp.Or(o.User, target.User.Username())
	if o.TokenFile != "" && (o.User != "" || o.PasswordFile != "") {
		return c, usage.Errorf("--token-file cannot be combined with --user or --password-file")
	}
	if o.TokenFile != "" || named == "" && o.PasswordFile == "" {
		if c.Token, err = secret(o.TokenFile, "", "FERRY_TOKEN"); err != nil || c.Token != "" {
			return c, err
		}
	}
	inURL, _ := target.User.Password()
	c.User = cmp.Or(named, os.Getenv("FERRY_USER"))
	c.Password, err = secret(o.PasswordFile, inURL, "FERRY_PASSWORD")
	switch {
	case err != nil:
	case c.User == "" && c.Password != "" && inURL == "":
		err = usage.Errorf("there is a password but no user; give --user or FERRY_USER")
	case c.User == "guest" && c.Password == "":
		c.Password = "guest"
	case c.User != "" && c.Password == "" && !c.HasCertificate():
		err = usage.Errorf("user %q needs a password; give --password-file or FERRY_PASSWORD", c.User)
	}
	return c, err
}

// HasCertificate reports whether there is a client certificate.
func (login Credentials) HasCertificate() bool {
	return login.TLS != nil && len(login.TLS.Certificates) > 0
}

func secret(path, inURL, variable string) (string, error) {
	if given := cmp.Or(inURL, os.Getenv(variable)); path == "" && given != "" {
		return given, nil
	}
	if path = cmp.Or(path, os.Getenv(variable+"_FILE")); path == "" {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := ReadSecret(file)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	return text, nil
}

func (o *Login) resolveTLS(target *url.URL) (*tls.Config, error) {
	if target.Scheme != "https" && target.Scheme != "amqps" {
		if o.CAFile+o.CertFile+o.KeyFile != "" {
			return nil, usage.Errorf("--ca-file, --cert-file and --key-file need a --node that starts with https:// or amqps://")
		}
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: target.Hostname()}
	if path := cmp.Or(o.CAFile, os.Getenv("FERRY_CA_FILE")); path != "" {
		text, err := readPEM(path)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", path)
		}
	}
	certFile, keyFile := cmp.Or(o.CertFile, os.Getenv("FERRY_CERT_FILE")), cmp.Or(o.KeyFile, os.Getenv("FERRY_KEY_FILE"))
	if (certFile == "") != (keyFile == "") {
		return nil, usage.Errorf("give both --cert-file and --key-file")
	}
	if certFile == "" {
		return config, nil
	}
	cert, certErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	pair, err := tls.X509KeyPair(cert, key)
	if err = cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("read the client certificate and its key: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readText(file, maxPEMBytes)
}
