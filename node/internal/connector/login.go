package connector

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/net/http/httpguts"

	"github.com/ferrymq/ferry/topology/endpoint"
)

const (
	guest        = "guest"
	maxFileBytes = 1 << 20
	loginLife    = time.Second
)

// login is what one dial needs from this machine. It is read afresh each time, so secrets can be rotated in place.
type login struct {
	user, password string
	tls            *tls.Config // nil without TLS
	byCertificate  bool

	token       string // for a webhook, like the next
	signingKeys [][]byte
}

func readLogin(dir string, b endpoint.Broker) (login, error) {
	l := login{user: cmp.Or(b.User, guest)}
	var err error
	switch {
	case b.PasswordFile != "":
		if l.password, err = readSecret(dir, "password_file", b.PasswordFile); err != nil {
			return l, err
		}
	case b.PasswordEnv != "":
		// The name is left out: it is what an operator who mistook the key's meaning would have put the password in.
		if l.password = os.Getenv(b.PasswordEnv); l.password == "" {
			return l, errors.New("the variable that password_env names is not set for this node; set it, and restart the node")
		}
	case b.CertFile != "":
		l.user, l.byCertificate = b.User, true
	case b.Protocol == endpoint.AMQP:
		l.password = guest
	}
	if b.Webhook != nil {
		err = l.readWebhook(dir, b.Webhook)
	}
	if b.TLS && err == nil {
		l.tls, err = readTLS(dir, b)
	}
	return l, err
}

func (l *login) readWebhook(dir string, w *endpoint.Webhook) (err error) {
	if w.TokenFile != "" {
		if l.token, err = readSecret(dir, "token_file", w.TokenFile); err != nil {
			return err
		}
		if l.token = strings.TrimSpace(l.token); l.token == "" || !httpguts.ValidHeaderFieldValue(l.token) {
			return errors.New("its token_file must hold one line of text")
		}
	}
	if w.SigningKeyFile == "" {
		return nil
	}
	keys, err := readSecret(dir, "signing_key_file", w.SigningKeyFile)
	if err == nil {
		l.signingKeys, err = parseSigningKeys(keys)
	}
	return err
}

func readSecret(dir, setting, path string) (string, error) {
	content, err := readFile(dir, setting, path)
	secret := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if err == nil && secret == "" {
		err = fmt.Errorf("its %s is empty", setting)
	}
	return secret, err
}

// basic is the user and password as HTTP sends them.
func (l login) basic() string {
	return base64.StdEncoding.EncodeToString([]byte(l.user + ":" + l.password))
}

// dial connects through the node's network, with TLS if the login has it.
func (l login) dial(ctx context.Context, config *Config, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	raw, err := config.Dial(ctx, address)
	if err != nil || l.tls == nil {
		return raw, err
	}
	settings := l.tls.Clone()
	settings.ServerName, _, _ = net.SplitHostPort(address) // Kafka names further brokers
	secured := tls.Client(raw, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secured, nil
}

// freshLogin is for a client that outlives its connections. It reads the files again once they may have been rotated.
type freshLogin struct {
	dir    string
	broker endpoint.Broker

	mu     sync.Mutex
	login  login
	readAt time.Time
}

// get returns the last good login with any error, so that its secrets can still be redacted.
func (f *freshLogin) get() (login, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= loginLife {
		l, err := readLogin(f.dir, f.broker)
		if err != nil {
			return f.login, err
		}
		f.login, f.readAt = l, time.Now()
	}
	return f.login, nil
}

// dialler returns a function that connects with the login of the moment.
func (f *freshLogin) dialler(config *Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		l, err := f.get()
		if err != nil {
			return nil, err
		}
		return l.dial(ctx, config, address)
	}
}

func (l login) mechanisms() []amqp.Authentication {
	if l.byCertificate {
		return []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	return []amqp.Authentication{&amqp.PlainAuth{Username: l.user, Password: l.password}}
}

// redact takes the secrets out of a text from outside. A password that is also the user's name is no secret.
func (l login) redact(text string) string {
	if l.token != "" {
		text = strings.ReplaceAll(text, l.token, "[token]")
	}
	if l.password == "" || l.password == l.user {
		return text
	}
	return strings.NewReplacer(l.basic(), "[password]", l.password, "[password]").Replace(text)
}

func readTLS(dir string, b endpoint.Broker) (*tls.Config, error) {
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
