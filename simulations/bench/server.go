package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/coder/websocket"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// A door is one of a server's listeners.
type door int

const (
	amqpDoor door = iota
	amqpsDoor
	mqttDoor
	stompDoor
	webMQTTDoor
	webSTOMPDoor
	httpDoor
)

// jobsQueue is a quorum queue that nothing is bound to.
const jobsQueue = "jobs"

// server is one node of a broker, with every listener that it has.
type server struct {
	name, peer string
	queue      string
	process    *process
	ports      map[door]int
	trusted    *x509.CertPool
}

const rabbitListeners = `listeners.ssl.1 = %s
ssl_options.certfile = %[2]s
ssl_options.keyfile = %[2]s
ssl_options.verify = verify_none
ssl_options.fail_if_no_peer_cert = false
mqtt.listeners.tcp.1 = %s
mqtt.prefetch = 1024
stomp.listeners.tcp.1 = %s
web_mqtt.tcp.ip = 127.0.0.1
web_mqtt.tcp.port = %d
web_stomp.tcp.ip = 127.0.0.1
web_stomp.tcp.port = %d`

// startServers starts Ferry, and those of the named peers that -peers allows.
func (r *rig) startServers(peers ...string) (servers []*server, err error) {
	keyFile := filepath.Join(r.dir, "server.pem")
	trusted, err := writeCertificate(keyFile)
	if err != nil {
		return nil, err
	}
	for _, s := range []*server{{name: "Ferry"}, {name: "RabbitMQ", peer: peerRabbit}, {name: "Mosquitto", peer: peerMosquitto}} {
		if s.peer != "" && (!slices.Contains(peers, s.peer) || !slices.Contains(r.peers, s.peer)) {
			continue
		}
		s.queue, s.trusted, s.ports = jobsQueue, trusted, map[door]int{}
		for d := range httpDoor {
			s.ports[d] = r.port()
		}
		if err := r.startServer(s, keyFile); err != nil {
			return nil, errors.Join(fmt.Errorf("start %s: %w", s.name, err), r.logTails())
		}
		servers = append(servers, s)
	}
	return servers, nil
}

func (r *rig) startServer(s *server, keyFile string) (err error) {
	at := func(d door) string { return local(s.ports[d]) }
	switch s.peer {
	case peerMosquitto:
		s.ports = map[door]int{mqttDoor: s.ports[mqttDoor]}
		s.process, _, err = r.spawnMosquitto(s.ports[mqttDoor])
	case peerRabbit:
		cluster := r.newErlangCluster(r.hub.name)
		cluster.plugins = "rabbitmq_web_mqtt, rabbitmq_web_stomp"
		settings := fmt.Sprintf(rabbitListeners, at(amqpsDoor), keyFile, at(mqttDoor), at(stompDoor), s.ports[webMQTTDoor], s.ports[webSTOMPDoor])
		s.process, err = r.startRabbit(r.hub, cluster, s.ports[amqpDoor], settings, `"bindings": []`)
	default:
		s.ports[httpDoor], s.ports[webSTOMPDoor] = s.ports[webMQTTDoor], s.ports[webMQTTDoor]
		s.process, err = r.spawn(r.hub, s.name, nil, r.ferryProgram, "run", "--data", filepath.Join(r.dir, "ferry-data"), "--tls-cert", keyFile, "--tls-key", keyFile,
			"--amqp", at(amqpDoor), "--amqps", at(amqpsDoor), "--mqtt", at(mqttDoor), "--stomp", at(stompDoor), "--http", at(httpDoor))
	}
	for _, port := range s.ports {
		if err == nil {
			err = r.awaitListener(s.process, r.hub, port)
		}
	}
	if err != nil || s.peer == peerMosquitto {
		return err
	}
	return s.declare(r.ctx, "quorum")
}

func (s *server) declare(ctx context.Context, queueType string) error {
	return s.withChannel(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(s.queue, true, false, false, false, amqp.Table{"x-queue-type": queueType})
		return err
	})
}

func (s *server) withChannel(ctx context.Context, use func(*amqp.Channel) error) error {
	client, err := dialLibrary(ctx, s.endpoint(amqpDoor))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client.channel)
}

// endpoint dials a door, and gives a stream of the protocol's bytes whatever carries them.
func (s *server) endpoint(d door) load.Endpoint {
	at, address := end{}.amqp(s.ports[d]), local(s.ports[d])
	subprotocol, overWeb := map[door]string{webMQTTDoor: "mqtt", webSTOMPDoor: "v12.stomp"}[d]
	if d == amqpsDoor {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: s.trusted}}
		at.Dial = func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", address) }
	} else if overWeb {
		at.Dial = func(ctx context.Context) (net.Conn, error) {
			socket, _, err := websocket.Dial(ctx, "ws://"+address+"/ws", &websocket.DialOptions{Subprotocols: []string{subprotocol}})
			if err != nil {
				return nil, err
			}
			return anyMessages(socket), nil
		}
	}
	return at
}

// webStream reads text and binary messages alike, as a STOMP client must. The library's own stream takes only one kind.
type webStream struct {
	net.Conn // the reading end of a pipe
	socket   *websocket.Conn
}

func anyMessages(socket *websocket.Conn) net.Conn {
	socket.SetReadLimit(-1)
	reading, writing := net.Pipe()
	go func() {
		defer writing.Close()
		for {
			_, message, err := socket.Read(context.Background())
			if err == nil {
				_, err = writing.Write(message)
			}
			if err != nil {
				return
			}
		}
	}()
	return webStream{reading, socket}
}

func (w webStream) Write(data []byte) (int, error) {
	return len(data), w.socket.Write(context.Background(), websocket.MessageBinary, data)
}

func (w webStream) Close() error { return errors.Join(w.Conn.Close(), w.socket.CloseNow()) }

// writeCertificate puts a self-signed certificate for loopback, and its key, in one file.
func writeCertificate(path string) (*x509.CertPool, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "bench"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(text)
	return trusted, errors.Join(err, keyErr, os.WriteFile(path, append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), 0o600))
}
