package replicas

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
)

const mqttsPort, stompsPort = "127.0.0.1:7", "127.0.0.1:8"

// serveOutside gives the machines an HTTPS server in memory, whatever address they dial.
func (f *fleet) serveOutside(certificate tls.Certificate, handler http.HandlerFunc) *http.Server {
	listener, server := pipe.Listen(), &http.Server{Handler: handler}
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}))
	}()
	for _, m := range f.machines {
		m.config.Network.Dial = func(context.Context, string) (net.Conn, error) { return listener.Dial() }
	}
	return server
}

// secure gives every machine TLS listeners and clients from elsewhere, and returns how to dial them.
func (f *fleet) secure(clientAuthority string) (dial func(m *machine, port string, certificates ...tls.Certificate) net.Conn) {
	own, path := certify(f.t, "hq")
	trusted := x509.NewCertPool()
	trusted.AddCert(own.Leaf)
	for _, m := range f.machines {
		m.config.AMQPS, m.config.HTTPS, m.config.MQTTS, m.config.STOMPS = amqpsPort, httpsPort, mqttsPort, stompsPort
		m.config.TLS, m.remote = node.TLS{Cert: path, Key: path, ClientCA: clientAuthority}, true
	}
	return func(m *machine, port string, certificates ...tls.Certificate) net.Conn {
		return tls.Client(m.dial(port), &tls.Config{RootCAs: trusted, ServerName: "hq", Certificates: certificates})
	}
}

func TestMQTTAndSTOMPKeepTheirCertificatesThroughAFollower(t *testing.T) {
	const users = "[[user]]\nname = 'till'\nconfigure = '.*'\nread = '.*'\nwrite = '.*'\n"
	withFleet(t, hq("a", "b", "c")+users, func(f *fleet) {
		t := f.t
		till, authority := certify(t, "till")
		dial := f.secure(authority)
		f.start()
		replicas := f.whole("a", "b", "c")
		if _, _, err := leanmqtt.Connect(dial(replicas[1], mqttsPort), "stranger", false, 4096); err == nil {
			t.Error("MQTT lets a client in with no certificate")
		}
		if answer := converse(dial(replicas[2], stompsPort), stompConnect); !strings.HasPrefix(answer, "ERROR") {
			t.Errorf("STOMP tells a client with no certificate %q", answer)
		}
		device, _, err := leanmqtt.Connect(dial(replicas[1], mqttsPort, till), "till", false, 4096)
		must(t, err)
		must(t, device.Subscribe("prices", 1))
		large := strings.Repeat("x", 3000)
		send := "SEND\ndestination:/topic/prices\nreceipt:sent\n\n" + large + "\x00"
		if answer := converse(dial(replicas[2], stompsPort, till), stompConnect+send); !strings.Contains(answer, "receipt-id:sent") {
			t.Fatalf("STOMP answers %q", answer)
		}
		expectPacket(t, device, leanmqtt.Publish, large)
	})
}

func TestTokensWorkThroughAFollowerAndAfterAFailoverWithoutTheIssuer(t *testing.T) {
	const issuerURL = "https://issuer.invalid"
	withFleet(t, hq("a", "b", "c"), func(f *fleet) {
		t := f.t
		certificate, authority := certify(t, "issuer.invalid")
		issuer := f.serveOutside(certificate, func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: certificate.Leaf.PublicKey}}})
		})
		defer issuer.Close()
		for _, m := range f.machines {
			m.config.JWT = node.JWT{Issuer: issuerURL, Audience: "ferry", JWKSURL: issuerURL + "/keys", CAFile: authority}
		}
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: certificate.PrivateKey}, nil)
		must(t, err)
		token, err := jwt.Signed(signer).Claims(map[string]any{
			"iss": issuerURL, "aud": "ferry", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix(), "scope": "ferry.tag:monitoring ferry.read:*/*",
		}).Serialize()
		must(t, err)
		dial := f.secure("")
		logins := map[string]func(m *machine, password string) bool{
			"AMQP": func(m *machine, password string) bool {
				_, err := amqp.Open(dial(m, amqpsPort), amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "ann", Password: password}}, Vhost: "/"})
				return err == nil
			},
			"STOMP": func(m *machine, password string) bool {
				return strings.HasPrefix(converse(dial(m, stompsPort), strings.Replace(stompConnect, "\n\n", "\nlogin:ann\npasscode:"+password+"\n\n", 1)), "CONNECTED")
			},
			"HTTP": func(m *machine, password string) bool {
				request := "GET /api/v1/status HTTP/1.1\r\nHost: hq\r\nConnection: close\r\nAuthorization: Bearer " + password + "\r\n\r\n"
				answer, err := http.ReadResponse(bufio.NewReader(strings.NewReader(converse(dial(m, httpsPort), request))), nil)
				must(t, err)
				defer answer.Body.Close()
				return answer.StatusCode == http.StatusOK
			},
		}
		check := func(via *machine) {
			for name, login := range logins {
				if good, bad := login(via, token), login(via, token[:len(token)-10]); !good || bad {
					t.Errorf("%s at %s takes a token: %v, and a cut one: %v", name, via.name, good, bad)
				}
			}
		}
		f.start()
		replicas := f.whole("a", "b", "c")
		check(replicas[1])
		must(t, issuer.Close())
		replicas[0].kill()
		if f.leader() == replicas[1] {
			check(replicas[2])
		} else {
			check(replicas[1])
		}
	})
}

func TestAMQP10SendsAndSettlesThroughAFollowerAcrossAFailover(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		t, ctx := f.t, f.t.Context()
		f.start()
		replicas := f.whole("a", "b", "c")
		open := func(m *machine) (*amqp10.Sender, *amqp10.Receiver) {
			conn, err := amqp10.NewConn(ctx, m.dial(amqpPort), &amqp10.ConnOptions{SASLType: amqp10.SASLTypePlain("guest", "guest")})
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			session, err := conn.NewSession(ctx, nil)
			must(t, err)
			sender, err := session.NewSender(ctx, "/queues/done", nil)
			must(t, err)
			receiver, err := session.NewReceiver(ctx, "/queues/done", nil)
			must(t, err)
			return sender, receiver
		}
		send := func(sender *amqp10.Sender, body string) {
			must(t, sender.Send(ctx, &amqp10.Message{Header: &amqp10.MessageHeader{Durable: true}, Data: [][]byte{[]byte(body)}}, nil))
		}
		receive := func(receiver *amqp10.Receiver, want string) *amqp10.Message {
			message, err := receiver.Receive(ctx, nil)
			if must(t, err); string(message.GetData()) != want {
				t.Fatalf("got %.20q, want %.20q", message.GetData(), want)
			}
			return message
		}
		large := strings.Repeat("unsettled", 30_000)
		sender, receiver := open(replicas[1])
		send(sender, "settled")
		must(t, receiver.AcceptMessage(ctx, receive(receiver, "settled")))
		send(sender, large)
		receive(receiver, large)
		send(sender, "last") // its confirm also covers the settlement, which the delivery before it has followed
		replicas[0].kill()
		f.leader()
		_, receiver = open(replicas[2])
		must(t, receiver.AcceptMessage(ctx, receive(receiver, large)))
		receive(receiver, "last")
	})
}

func TestAWebhookKeepsItsOrderAndItsIDsAcrossAFailover(t *testing.T) {
	certificate, authority := certify(t, "hooks.invalid")
	hook := fmt.Sprintf("[[shovel]]\nname = 'out'\nfrom = { site = 'hq', exchange = 'amq.topic' }\nto = { site = 'hq', uri = 'https://hooks.invalid/in', ca_file = '%s' }\n", authority)
	withFleet(t, hq("a", "b", "c")+hook, func(f *fleet) {
		var mu sync.Mutex
		var bodies []string // in the order in which their ids first came
		ids, failedOver := map[string]string{}, make(chan struct{})
		endpoint := f.serveOutside(certificate, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			mu.Lock()
			id := r.Header.Get("Idempotency-Key")
			if earlier, seen := ids[id]; !seen {
				ids[id], bodies = string(body), append(bodies, string(body))
			} else if earlier != string(body) {
				f.t.Errorf("%q and %q have the id %q", earlier, body, id)
			}
			mu.Unlock()
			if string(body) == "2" {
				<-failedOver
			}
		})
		defer endpoint.Close()
		posted := func(want ...string) {
			f.until(fmt.Sprint("the endpoint has ", want), func() bool {
				mu.Lock()
				defer mu.Unlock()
				return slices.Equal(bodies, want)
			})
		}
		f.start()
		replicas := f.whole("a", "b", "c")
		replicas[1].publish("amq.topic", "k", "1", "2", "3")
		posted("1", "2")
		replicas[0].kill()
		close(failedOver)
		f.leader().publish("amq.topic", "k", "4")
		posted("1", "2", "3", "4")
	})
}
