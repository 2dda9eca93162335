package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"

	"github.com/spf13/cobra"
)

// loginOptions are the flags with which a command proves who it is, and checks the node.
// No flag takes a secret itself, because other users of a machine can read its command lines.
type loginOptions struct {
	user, passwordFile, tokenFile string
	caFile, certFile, keyFile     string
}

func (o *loginOptions) register(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&o.user, "user", "", "log in under this `NAME` (default: the one in the URL, or $FERRY_USER)")
	flags.StringVar(&o.passwordFile, "password-file", "", "`FILE` with the password (default: the one in the URL, $FERRY_PASSWORD or $FERRY_PASSWORD_FILE)")
	flags.StringVar(&o.tokenFile, "token-file", "", "`FILE` with a JWT to log in with (default: $FERRY_TOKEN or $FERRY_TOKEN_FILE)")
	flags.StringVar(&o.caFile, "ca-file", "", "PEM `FILE` with the certificate authority to trust (default: $FERRY_CA_FILE, or the system's)")
	flags.StringVar(&o.certFile, "cert-file", "", "PEM `FILE` with a client certificate (default: $FERRY_CERT_FILE)")
	flags.StringVar(&o.keyFile, "key-file", "", "PEM `FILE` with its private key (default: $FERRY_KEY_FILE)")
}

// newCredentialsHelp returns a help topic. It is not a command that can be run.
func newCredentialsHelp() *cobra.Command {
	return &cobra.Command{
		Use:   "credentials",
		Short: "How commands log in to a node",
		Long: `Once a node has users, commands must log in. Give a user and password, a token (a
JWT), or a client certificate. Flags override USER:PASSWORD@ in the URL, which
overrides variables. No flag takes a secret itself, because other users of a machine
can read command lines.

  --user                   FERRY_USER
  --password-file          FERRY_PASSWORD or FERRY_PASSWORD_FILE
  --token-file             FERRY_TOKEN or FERRY_TOKEN_FILE
  --cert-file, --key-file  FERRY_CERT_FILE, FERRY_KEY_FILE
  --ca-file                FERRY_CA_FILE

For an https:// or amqps:// node, --ca-file names the certificate authority to
trust; the default is the system's. Given an https:// URL, 'ferry pub' and
'ferry sub' connect to the amqps listener, never the plain one.

The commands apply, rollback, rekey and revoke need only the operator's key.`,
	}
}

// credentials are what a command presents. The zero value is guest.
type credentials struct {
	user, password, token string
	tls                   *tls.Config // nil unless the URL asks for TLS
}

// resolve prefers flags to the URL, and the URL to variables.
func (o *loginOptions) resolve(target *url.URL) (c credentials, err error) {
	if c.tls, err = o.resolveTLS(target); err != nil {
		return c, err
	}
	named := cmp.Or(o.user, target.User.Username())
	if o.tokenFile != "" && (o.user != "" || o.passwordFile != "") {
		return c, usagef("--token-file goes without --user and --password-file")
	}
	if o.tokenFile != "" || named == "" && o.passwordFile == "" {
		if c.token, err = secret(o.tokenFile, "", "FERRY_TOKEN"); err != nil || c.token != "" {
			return c, err
		}
	}
	inURL, _ := target.User.Password()
	c.user = cmp.Or(named, os.Getenv("FERRY_USER"))
	c.password, err = secret(o.passwordFile, inURL, "FERRY_PASSWORD")
	switch {
	case err != nil:
	case c.user == "" && c.password != "" && inURL == "":
		err = usagef("there is a password but no user; give --user or FERRY_USER")
	case c.user == "guest" && c.password == "":
		c.password = "guest"
	case c.user != "" && c.password == "" && !c.certified():
		err = usagef("user %q needs a password; give --password-file or FERRY_PASSWORD", c.user)
	}
	return c, err
}

func (login credentials) certified() bool { return login.tls != nil && len(login.tls.Certificates) > 0 }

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
	text, err := readSecret(file)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	return text, nil
}

func (o *loginOptions) resolveTLS(target *url.URL) (*tls.Config, error) {
	if target.Scheme != "https" && target.Scheme != "amqps" {
		if o.caFile+o.certFile+o.keyFile != "" {
			return nil, usagef("--ca-file, --cert-file and --key-file need a --node that starts with https:// or amqps://")
		}
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: target.Hostname()}
	if path := cmp.Or(o.caFile, os.Getenv("FERRY_CA_FILE")); path != "" {
		text, err := readPEM(path)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", path)
		}
	}
	certFile, keyFile := cmp.Or(o.certFile, os.Getenv("FERRY_CERT_FILE")), cmp.Or(o.keyFile, os.Getenv("FERRY_KEY_FILE"))
	if (certFile == "") != (keyFile == "") {
		return nil, usagef("--cert-file and --key-file go together")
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
