package connector

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/topology"
)

const (
	guest        = "guest"
	maxFileBytes = 1 << 20
)

// login is what one dial needs from this machine. It is read afresh each time, so secrets can be rotated in place.
type login struct {
	user, password string
	tls            *tls.Config // nil without TLS
	byCertificate  bool
}

func readLogin(dir string, b topology.OutsideBroker) (login, error) {
	l := login{user: cmp.Or(b.User, guest)}
	switch {
	case b.PasswordFile != "":
		content, err := readFile(dir, "password_file", b.PasswordFile)
		if err != nil {
			return l, err
		}
		if l.password = strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"); l.password == "" {
			return l, errors.New("its password_file is empty")
		}
	case b.PasswordEnv != "":
		// The name is left out: it is what an operator who mistook the key's meaning would have put the password in.
		if l.password = os.Getenv(b.PasswordEnv); l.password == "" {
			return l, errors.New("the variable that password_env names is not set for this node; set it, and restart the node")
		}
	case b.CertFile != "":
		l.user, l.byCertificate = b.User, true
	default:
		l.password = guest
	}
	var err error
	if b.TLS {
		l.tls, err = readTLS(dir, b)
	}
	return l, err
}

func (l login) mechanisms() []amqp.Authentication {
	if l.byCertificate {
		return []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	return []amqp.Authentication{&amqp.PlainAuth{Username: l.user, Password: l.password}}
}

// redact takes the password out of a text from the outside broker. One that is also the user's name is no secret.
func (l login) redact(text string) string {
	if l.password == "" || l.password == l.user {
		return text
	}
	return strings.ReplaceAll(text, l.password, "[password]")
}

func readTLS(dir string, b topology.OutsideBroker) (*tls.Config, error) {
	host, _, _ := net.SplitHostPort(b.Address) // the topology has checked it
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if b.CAFile != "" {
		authorities, err := readFile(dir, "ca_file", b.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New("its ca_file holds no PEM certificate")
		}
	}
	if b.CertFile == "" {
		return config, nil
	}
	certificate, err := readFile(dir, "cert_file", b.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readFile(dir, "key_file", b.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("its cert_file and key_file are no PEM pair: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

func readFile(dir, setting, path string) (content []byte, err error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	// Opening a pipe could wait for ever, and a device might never end.
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case !info.Mode().IsRegular() || info.Size() > maxFileBytes:
		err = errors.New("it is not an ordinary file of up to 1 MiB")
	default:
		content, err = os.ReadFile(path)
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read its %s, %s: %w", setting, path, err)
	}
	return content, nil
}
