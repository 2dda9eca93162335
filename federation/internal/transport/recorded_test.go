package transport

import (
	"crypto/tls"
	"flag"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The files under recordings were written by earlier releases, and must never be changed or removed.
// Their stand-ins speak TLS and QUIC with none of Ferry's code, so that they cannot change along with that.
const (
	recordings = "../../testdata/links"
	timeout    = time.Minute
)

// To add recordings: go test ./federation/internal/transport -run TestRecordAnew -record NAME
var record = flag.String("record", "", "write new recordings of that name under "+recordings)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecordAnew(t *testing.T) {
	if *record == "" {
		t.Skip("-record is not set")
	}
	dialler, acceptor := recordTCP(t)
	overQUIC, overTCP := recordStripes(t)
	for name, content := range map[string][]byte{"tcp/*.dialler": dialler, "tcp/*.acceptor": acceptor, "stripes/*.quic": overQUIC, "stripes/*.tcp": overTCP} {
		path := filepath.Join(recordings, strings.Replace(name, "*", *record, 1))
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		check(t, err)
		_, err = file.Write(content)
		check(t, err)
		check(t, file.Close())
	}
}

// eachRecording gives a test the two files of each recording in a folder.
func eachRecording(t *testing.T, folder, first, second string, test func(t *testing.T, first, second []byte)) {
	paths, _ := filepath.Glob(filepath.Join(recordings, folder, "*"+first))
	if len(paths) == 0 {
		t.Fatal("no recording is kept")
	}
	for _, path := range paths {
		name := strings.TrimSuffix(path, first)
		t.Run(filepath.Base(name), func(t *testing.T) {
			a, err := os.ReadFile(name + first)
			check(t, err)
			b, err := os.ReadFile(name + second)
			check(t, err)
			test(t, a, b)
		})
	}
}

// keysOf lets a stand-in dial as a site, or accept as that site whatever protocol is offered.
func keysOf(e *Endpoint, protocols ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{e.site.Certificate()}, NextProtos: protocols, ServerName: "ferry", InsecureSkipVerify: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return keysOf(e, hello.SupportedProtos...), nil },
	}
}

func socketPair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = listener.Close() }()
	near, err = net.Dial("tcp", listener.Addr().String())
	check(t, err)
	far, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}
