package main

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestCommandsLogIn(t *testing.T) {
	t.Parallel()
	const secret = "SECRET wörd"
	dir := t.TempDir()
	save := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	lender := httptest.NewTLSServer(nil) // of a certificate for loopback
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certFile := save("node.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	keyFile := save("node.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	hash := strings.TrimSpace(ferry(t, "passwd").reading(secret + "\r\n").exits(0).stdout.String())
	source := "network = 'n'\nsite.a = {}\nqueue = [{ name = 'q' }]\n[[user]]\nname = 'ann'\npassword_hash = '" + hash + "'\nwrite = '.*'\nread = '.*'\n"
	net := filepath.Join(dir, "net")
	ferry(t, "init", save("net.toml", source), "--out", net).exits(0)
	secure := freeAddress(t)
	site := ferry(t, "run", filepath.Join(net, "a"), "--listen", "127.0.0.1:0", "--amqp", "off", "--http", "off", "--amqps", "127.0.0.1:0", "--https", secure,
		"--tls-cert", certFile, "--tls-key", keyFile, "--log-level", "debug").start()
	site.awaitOutput(&site.stderr, "serving")

	all := []*process{site}
	run := func(args ...string) *process {
		all = append(all, ferry(t, args...).with("FERRY_NODE=https://"+secure, "FERRY_CA_FILE="+certFile))
		return all[len(all)-1]
	}
	mistyped := run("status").with("FERRY_USER=SECRET", "FERRY_PASSWORD="+secret).start()
	run("status").with("FERRY_CA_FILE=").exits(1).logs("--ca-file")
	run("status").exits(1).logs("--user")
	run("pub", "--queue", "q", "hello", "--user", "ann", "--password-file", save("password", "\ufeff"+secret+"\n")).exits(0)
	run("sub", "--queue", "q", "--count", "1").with("FERRY_USER=ann", "FERRY_PASSWORD="+secret).exits(0).printsOnly("hello\n")
	asAnn := "https://ann:SECRET%20w%C3%B6rd@" + secure
	run("status", "--node", asAnn).exits(1).logs("needs the role monitor")
	// There is no admin, and the operator's key is enough.
	run("apply", save("next.toml", source+"role = 'monitor'"), "--operator", filepath.Join(net, "operator"), "--wait", "1m").exits(0).prints("role monitor (was client)")
	run("status", "--node", asAnn, "--json").exits(0)
	other := filepath.Join(dir, "other")
	ferry(t, "init", filepath.Join(dir, "net.toml"), "--out", other).exits(0)
	run("rollback", "--operator", filepath.Join(other, "operator")).exits(1).logs("does not accept this operator's key")
	mistyped.exits(1).logs("wrong user name or password")
	site.signal(syscall.SIGTERM).exits(0).logs("refused a login")
	for _, p := range all {
		if output := p.stdout.String() + p.stderr.String(); strings.Contains(output, "SECRET") || strings.Contains(output, hash) {
			t.Errorf("a secret shows: %s", p)
		}
	}
}
