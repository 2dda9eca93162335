package node_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

// loopbackCertificate writes the one that Go's own test server has, and returns what trusts it.
func loopbackCertificate(t *testing.T) (node.TLS, *tls.Config) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	files := node.TLS{Cert: filepath.Join(t.TempDir(), "cert.pem"), Key: filepath.Join(t.TempDir(), "key.pem")}
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	check(t, err)
	check(t, os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	check(t, os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return files, &tls.Config{RootCAs: roots}
}

func TestMQTTOverEveryTransport(t *testing.T) {
	t.Parallel()
	const free = "127.0.0.1:0"
	files, secure := loopbackCertificate(t)
	running, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "off", MQTT: free, MQTTS: free, HTTP: free, HTTPS: free, TLS: files})
	check(t, err)
	t.Cleanup(func() { check(t, running.Close()) })
	at := running.Status().Listeners
	for _, url := range []string{"tcp://" + at.MQTT, "ssl://" + at.MQTTS, "ws://" + at.HTTP + "/mqtt", "wss://" + at.HTTPS + "/ws"} {
		client, inbox := olderDevice(t, url, url, secure)
		completes(t, client.Subscribe(url+"/#", 2, nil))
		for qos := range byte(3) {
			payload := strings.Repeat("x", int(qos)*50_000)
			completes(t, client.Publish(url, qos, false, payload))
			got := next(t, inbox)
			equal(t, url, fmt.Sprint(got.Topic(), got.Qos(), string(got.Payload()) == payload), fmt.Sprint(url, qos, true))
		}
	}
}

func TestMQTTSessionsOutlastARestart(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	connect := &paho.Connect{ClientID: "new", Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}}
	newer, _, err := s.deviceWith(connect)
	check(t, err)
	newer.listen("a/+").leave()
	older, _ := olderDevice(t, "tcp://"+s.Status().Listeners.MQTT, "old", nil)
	completes(t, older.Subscribe("a/+", 1, nil))
	older.Disconnect(1000)
	s.device("sensor").send(&paho.Publish{Topic: "a/v1.2", QoS: 2, Payload: []byte("kept")})
	s.restart()

	newer, answer, err := s.deviceWith(connect)
	check(t, err)
	equal(t, "present, and QoS", fmt.Sprint(answer.SessionPresent, newer.gets("a/v1.2=kept").QoS), "true 2")
	_, inbox := olderDevice(t, "tcp://"+s.Status().Listeners.MQTT, "old", nil)
	equal(t, "payload", string(next(t, inbox).Payload()), "kept")
}

func TestMQTTAndAMQPAskEachOtherAcrossSites(t *testing.T) {
	t.Parallel()
	for _, demand := range []bool{false, true} {
		t.Run(fmt.Sprint("demand ", demand), func(t *testing.T) {
			t.Parallel()
			n, all := start(t, sites("dc", "shop")+fmt.Sprintf("federation = [{ exchange = 'amq.topic', across = '*', demand = %v }]\n", demand))
			dc, shop := all[0], all[1]
			service, sensor, display := dc.connect(), shop.device("sensor").listen("sensor/#"), dc.device("display").listen("display/+")
			service.declare("requests", nil)
			service.bind("requests", "amq.topic", "service.*")
			service.declare("answers", nil)
			// A site announces all its bindings at once, so whoever has heard of the last has heard of the rest.
			for _, pair := range [][2]*site{{dc, shop}, {shop, dc}} {
				listener, key := pair[0].connect(), "last."+pair[0].name
				listener.declare("last", nil)
				listener.bind("last", "amq.topic", key)
				pair[1].connect().probe("amq.topic", key, pair[0].name, nil)
			}
			n.settle()
			ask := func(topic string) {
				sensor.send(&paho.Publish{Topic: topic, QoS: 1, Payload: []byte("?"), Properties: &paho.PublishProperties{
					ResponseTopic: "sensor/v1.2", CorrelationData: []byte("c1"), ContentType: "text/plain", MessageExpiry: new(uint32(600)),
					User: paho.UserProperties{{Key: "unit", Value: "C"}},
				}})
			}

			ask("display/price")
			display.answer(display.gets("display/price=?"), "from MQTT")
			sensor.gets("sensor/v1.2=from MQTT")

			ask("service/price")
			request := service.take("requests")
			equal(t, "request", fmt.Sprintln(request.RoutingKey, request.DeliveryMode, request.ContentType, request.CorrelationId, request.Expiration,
				request.Headers["unit"], request.Headers["x-reply-to-topic"]), "service.price 2 text/plain c1 600000 C sensor.v1/2\n")
			service.accepted(service.offer("", request.ReplyTo, rabbit.Publishing{CorrelationId: "c1", Body: []byte("from AMQP")}))
			equal(t, "correlation", string(sensor.gets("sensor/v1.2=from AMQP").Properties.CorrelationData), "c1")

			service.accepted(service.offer("amq.topic", "sensor.read", rabbit.Publishing{
				DeliveryMode: rabbit.Persistent, ReplyTo: "answers", CorrelationId: "c2", Headers: rabbit.Table{"tries": int32(3)}, Body: []byte("?"),
			}))
			command := sensor.gets("sensor/read=?")
			equal(t, "command", fmt.Sprint(command.QoS, command.Properties.User), "1 [{tries 3}]")
			sensor.answer(command, "21")
			reading := service.take("answers")
			equal(t, "answer", reading.CorrelationId+" "+string(reading.Body), "c2 21")
		})
	}
}

func TestMQTTRetainedValuesWillsAndSharesCrossSites(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("dc", "shop")+"federation = [{ exchange = 'amq.topic', across = '*' }]\n")
	dc, shop := all[0], all[1]
	asker := shop.device("asker")
	n.until("the shop lists dc", func() bool {
		return strings.Contains(string(next(t, asker.listen("$SYS/ferry/sites").inbox).Payload), `"dc"`)
	})
	worker := dc.device("worker").listen("$share/tills/sales/#")
	sensor, _, err := shop.deviceWith(&paho.Connect{ClientID: "sensor", WillMessage: &paho.WillMessage{Topic: "state/b", Payload: []byte("gone"), QoS: 1, Retain: true}})
	check(t, err)
	sensor.send(&paho.Publish{Topic: "state/a", QoS: 1, Retain: true, Payload: []byte("old")})
	n.settle()
	n.cut(dc, shop)
	sensor.send(&paho.Publish{Topic: "state/a", QoS: 1, Retain: true})
	sensor.send(&paho.Publish{Topic: "sales/1", QoS: 1, Payload: []byte("9.99")})
	n.heal(dc, shop)
	worker.gets("sales/1=9.99")
	shop.restart()
	n.settle()
	equal(t, "retained", dc.device("late").listen("state/#").gets("state/b=gone").Retain, true)
}
