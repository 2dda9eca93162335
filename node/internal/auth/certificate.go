package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// recheckTime is how long handshakes go without looking at the files again.
	recheckTime = time.Second
	maxPEMBytes = 4 << 20
)

// CertificateFiles names the PEM files of the TLS listeners.
type CertificateFiles struct {
	Cert, Key string
	ClientCA  string // empty: clients are not asked for certificates
	Require   bool   // refuse clients that have none
}

// Certificate serves the last valid contents of its files. It looks at them
// when a client or a status report asks, so it needs no timer.
type Certificate struct {
	files  CertificateFiles
	logger *slog.Logger

	mutex    sync.Mutex
	checked  time.Time
	contents [][]byte
	config   *tls.Config
	fault    error
}

// LoadCertificate reads the files for the first time.
func LoadCertificate(files CertificateFiles, logger *slog.Logger) (*Certificate, error) {
	c := &Certificate{files: files, logger: logger, checked: time.Now()}
	if err := c.load(); err != nil {
		return nil, err
	}
	return c, nil
}

// Config is for a listener.
func (c *Certificate) Config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, _ := c.current(recheckTime)
		return config, nil
	}}
}

// Health says when the certificate in use ends, and why the files cannot replace it, if so.
func (c *Certificate) Health() (expires time.Time, fault error) {
	config, fault := c.current(0)
	return config.Certificates[0].Leaf.NotAfter, fault
}

func (c *Certificate) current(maxAge time.Duration) (*tls.Config, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.checked) >= maxAge {
		before, fault := c.config, c.load()
		if fault != nil && c.fault == nil {
			c.logger.Error("keeping the old TLS certificate", "error", fault)
		} else if c.config != before {
			c.logger.Info("loaded a new TLS certificate", "expires", c.config.Certificates[0].Leaf.NotAfter)
		}
		c.checked, c.fault = time.Now(), fault
	}
	return c.config, c.fault
}

func (c *Certificate) load() (err error) {
	contents := make([][]byte, 3)
	for i, path := range []string{c.files.Cert, c.files.Key, c.files.ClientCA} {
		if path == "" {
			continue
		}
		if contents[i], err = readText(path, maxPEMBytes); err != nil {
			return err
		}
	}
	if slices.EqualFunc(contents, c.contents, bytes.Equal) {
		return nil
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err == nil {
		pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	}
	if err != nil {
		return fmt.Errorf("read %s and %s as a PEM certificate and its key: %w", c.files.Cert, c.files.Key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if c.files.ClientCA != "" {
		if config.ClientCAs, err = certificatePool(c.files.ClientCA, contents[2]); err != nil {
			return err
		}
		if config.ClientAuth = tls.VerifyClientCertIfGiven; c.files.Require {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
	}
	c.contents, c.config = contents, config
	return nil
}

func certificatePool(path string, text []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New(path + " holds no PEM certificate")
	}
	return pool, nil
}

// readText reads a file as UTF-8, whichever byte order mark it has.
func readText(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAtMost(file, path, maxBytes)
}

func readAtMost(from io.Reader, name string, maxBytes int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if int64(len(text)) > maxBytes {
		return nil, fmt.Errorf("%s is longer than %d bytes", name, maxBytes)
	}
	return text, err
}
