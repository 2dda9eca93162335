package replicas

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/coder/websocket"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

const stompConnect = "CONNECT\naccept-version:1.2\nhost:/\n\n\x00"

// protocol logs in as guest, and returns all that the node then says. Welcome is in that if it was let in.
type protocol struct {
	name, welcome string
	greet         func(*machine) string
}

func converse(conn net.Conn, text string) string {
	defer conn.Close()
	_, _ = io.WriteString(conn, text)
	_ = conn.SetReadDeadline(time.Now().Add(7 * time.Second))
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func amqpMethod(payload string) string {
	return "\x01\x00\x00\x00\x00\x00" + string(rune(len(payload))) + payload + "\xce"
}

var protocols = []protocol{
	{"AMQP", "\x00\x0a\x00\x29", func(m *machine) string {
		return converse(m.dial(amqpPort), "AMQP\x00\x00\x09\x01"+
			amqpMethod("\x00\x0a\x00\x0b\x00\x00\x00\x1d\x0ccapabilitiesF\x00\x00\x00\x0b\x08whatevert\x01\x05PLAIN\x00\x00\x00\x0c\x00guest\x00guest\x05en_US")+
			amqpMethod("\x00\x0a\x00\x1f\x00\x01\x00\x01\x00\x00\x00\x00")+amqpMethod("\x00\x0a\x00\x28\x01/\x00\x00"))
	}},
	{"AMQP 1.0", "welcome", func(m *machine) string {
		conn, err := amqp10.NewConn(m.fleet.t.Context(), m.dial(amqpPort), &amqp10.ConnOptions{SASLType: amqp10.SASLTypePlain("guest", "guest")})
		if err == nil {
			defer conn.Close()
			_, err = conn.NewSession(m.fleet.t.Context(), nil)
		}
		if err != nil {
			return err.Error()
		}
		return "welcome"
	}},
	{"MQTT", "\x00\x00", func(m *machine) string {
		answer := converse(m.dial(mqttPort), "\x10\x0e\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x01x")
		if len(answer) > 4 && answer[3] != 0 {
			return strings.ReplaceAll(answer, "\x00", "")
		}
		return answer
	}},
	{"STOMP", "CONNECTED", func(m *machine) string { return converse(m.dial(stompPort), stompConnect) }},
	{"STOMP over WebSocket", "CONNECTED", func(m *machine) string {
		ctx := m.fleet.t.Context()
		client := m.web()
		client.Transport.(*http.Transport).DisableKeepAlives = false
		socket, _, err := websocket.Dial(ctx, "ws://localhost/ws", &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"v12.stomp"}})
		must(m.fleet.t, err)
		defer func() { _ = socket.CloseNow() }()
		must(m.fleet.t, socket.Write(ctx, websocket.MessageText, []byte(stompConnect)))
		_, answer, _ := socket.Read(ctx)
		return string(answer)
	}},
}

func TestOnlyALoopbackClientOfAFollowerIsGuest(t *testing.T) {
	withFleet(t, hq("a", "b", "c"), func(f *fleet) {
		f.start()
		replicas := f.whole("a", "b", "c")
		near, far := replicas[1], replicas[2]
		far.stop()
		far.remote = true
		far.start()
		for _, p := range protocols {
			if answer := p.greet(near); !strings.Contains(answer, p.welcome) {
				f.t.Errorf("%s from loopback is told %q", p.name, answer)
			}
			if answer := p.greet(far); strings.Contains(answer, p.welcome) || answer == "" {
				f.t.Errorf("%s from another machine is told %q", p.name, answer)
			}
		}
		for _, path := range []string{"/api/v1/status", "/api/overview", "/metrics", "/api/v1/backup"} {
			near.expectPage(near.web(), path, http.StatusOK)
			far.expectPage(far.web(), path, http.StatusUnauthorized, "localhost")
		}
		replicas[0].kill()
		near.kill()
		f.until("the last one knows", func() bool { return far.hasProblem("no-quorum") })
		far.expectPage(far.web(), "/api/v1/status", http.StatusUnauthorized, "localhost")
	})
}

// certify makes a certificate that is its own authority, and writes it and its key to one file.
func certify(t *testing.T, name string) (certificate tls.Certificate, path string) {
	public, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	must(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	path = filepath.Join(t.TempDir(), name+".pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})...)
	must(t, os.WriteFile(path, text, 0o600))
	certificate, err = tls.X509KeyPair(text, text)
	must(t, err)
	return certificate, path
}

func TestAFollowerKeepsAClientsCertificateAndAddress(t *testing.T) {
	const users = "[[user]]\nname = 'till'\nrole = 'admin'\nread = '.*'\n"
	withFleet(t, hq("a", "b", "c")+users, func(f *fleet) {
		t := f.t
		till, authority := certify(t, "till")
		forged, _ := certify(t, "till")
		trusted := x509.NewCertPool()
		for name, m := range f.machines {
			own, path := certify(t, name)
			trusted.AddCert(own.Leaf)
			m.config.AMQPS, m.config.HTTPS, m.config.TLS, m.remote = amqpsPort, httpsPort, node.TLS{Cert: path, Key: path, ClientCA: authority}, true
		}
		f.start()
		follower := f.whole("a", "b", "c")[1]
		as := func(certificates ...tls.Certificate) *tls.Config {
			return &tls.Config{RootCAs: trusted, ServerName: follower.name, Certificates: certificates}
		}
		connect := func(config *tls.Config) error {
			_, err := amqp.Open(tls.Client(follower.dial(amqpsPort), config), amqp.Config{SASL: []amqp.Authentication{&amqp.ExternalAuth{}}, Vhost: "/"})
			return err
		}
		web := func(config *tls.Config) *http.Client {
			return &http.Client{Transport: &http.Transport{
				TLSClientConfig: config, DisableKeepAlives: true,
				DialContext: func(context.Context, string, string) (net.Conn, error) { return follower.dial(httpsPort), nil },
			}}
		}
		must(t, connect(as(till)))
		if connect(as()) == nil || connect(as(forged)) == nil {
			t.Error("a client got in without the authority's certificate")
		}
		follower.expectPage(web(as(till)), "https://hq/api/connections", http.StatusOK, `"user":"till"`, `"peer_host":"`+remoteHost+`"`, `"ssl":true`)
		follower.expectPage(web(as()), "https://hq/api/connections", http.StatusUnauthorized)

		// Without a leader, the status is still for users alone.
		f.isolate(follower)
		f.until("it knows", func() bool { return follower.hasProblem("no-quorum") })
		follower.expectPage(web(as(till)), "https://hq/api/v1/status", http.StatusOK, "no-quorum")
		follower.expectPage(web(as()), "https://hq/api/v1/status", http.StatusUnauthorized)
	})
}
