package node_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

// pipeListener hands out unbuffered connections from loopback, which work in virtual time.
type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

type loopbackPipe struct {
	net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (*loopbackPipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
func (*pipeListener) Addr() net.Addr       { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (p *loopbackPipe) Close() error {
	p.closing.Do(func() { close(p.closed) })
	return p.Conn.Close()
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

// mute is a client's connection, which can stop passing bytes either way.
type mute struct {
	net.Conn
	deaf     chan struct{}
	maxBytes int
	hungUp   <-chan struct{}
}

func (m *mute) Read(buffer []byte) (int, error) {
	select {
	case <-m.deaf:
		<-m.hungUp
		return 0, io.EOF
	default:
		return m.Conn.Read(buffer)
	}
}

func (m *mute) Write(data []byte) (int, error) {
	if m.maxBytes -= len(data); m.maxBytes < 0 {
		return len(data), nil
	}
	return m.Conn.Write(data)
}

// The client's own deadlines must not be what ends it.
func (*mute) SetReadDeadline(time.Time) error { return nil }

func TestSlowAndSilentClientsAreClosedOnEveryListener(t *testing.T) {
	t.Parallel()
	const (
		mqttConnect  = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"
		stompConnect = "CONNECT\naccept-version:1.2\n\n\x00"
		httpHost     = " HTTP/1.1\r\nHost: localhost\r\n"
	)
	send := func(text string) func(*mute) {
		return func(m *mute) {
			go func() { _, _ = io.Copy(io.Discard, m) }()
			_, _ = io.WriteString(m, text)
		}
	}
	trickle := func(text string) func(*mute) {
		return func(m *mute) {
			go func() { _, _ = io.Copy(io.Discard, m) }()
			for err, i := error(nil), 0; err == nil && i < len(text); i++ {
				_, err = m.Write([]byte{text[i]})
				time.Sleep(2 * time.Second)
			}
		}
	}
	// stopReading takes only the greeting.
	stopReading := func(greeting, then string) func(*mute) {
		return func(m *mute) {
			if greeting != "" {
				_, _ = io.WriteString(m, greeting)
				_, _ = m.Read(make([]byte, 4096))
			}
			_, _ = io.WriteString(m, then)
		}
	}
	overAMQP := func(act func(*mute, *rabbit.Channel)) func(*mute) {
		return func(m *mute) {
			connection, err := rabbit.Open(m, rabbit.Config{Vhost: "/", Locale: "en_US", Heartbeat: time.Hour, SASL: []rabbit.Authentication{&rabbit.PlainAuth{Username: "guest", Password: "guest"}}})
			if err != nil {
				t.Error(err)
			} else if channel, err := connection.Channel(); err == nil {
				act(m, channel)
			}
		}
	}
	for name, c := range map[string]struct {
		listener string
		within   time.Duration
		act      func(*mute)
	}{
		"silent":                        {"amqp", 10 * time.Second, send("")},
		"trickling its header":          {"amqp", 10 * time.Second, trickle("AMQP\x00\x00\x09\x01")},
		"silent over MQTT":              {"mqtt", 10 * time.Second, send("")},
		"trickling its CONNECT":         {"mqtt", 10 * time.Second, trickle(mqttConnect)},
		"silent within a large PUBLISH": {"mqtt", 2 * time.Minute, send(mqttConnect + "\x30\xff\xff\x7f\x00\x01a")},
		"not reading its PINGRESP":      {"mqtt", 2 * time.Minute, stopReading(mqttConnect, "\xc0\x00")},
		"silent over STOMP":             {"stomp", 10 * time.Second, send("")},
		"sending only heartbeats":       {"stomp", 10 * time.Second, trickle(strings.Repeat("\n", 100))},
		"silent within a large SEND":    {"stomp", 2 * time.Minute, send(stompConnect + "SEND\ndestination:/topic/a\ncontent-length:9000000\n\n")},
		"not reading its RECEIPT":       {"stomp", 2 * time.Minute, stopReading(stompConnect, "BEGIN\ntransaction:t\nreceipt:r\n\n\x00")},
		"silent over HTTP":              {"http", 10 * time.Second, send("")},
		"trickling its request":         {"http", 10 * time.Second, trickle("GET /healthz" + httpHost)},
		"silent within a body":          {"http", time.Minute, send("POST /api/v1/exchanges/amq.topic/messages" + httpHost + "Content-Length: 9\r\n\r\n")},
		"idle after a request":          {"http", time.Minute, send("GET /healthz" + httpHost + "\r\n")},
		"not reading a public answer":   {"http", 2 * time.Minute, stopReading("", "GET /healthz"+httpHost+"\r\n")},
		"not reading the status":        {"http", 2 * time.Minute, stopReading("", "GET /api/v1/status"+httpHost+"\r\n")},
		"silent on a WebSocket": {"http", 10 * time.Second, send("GET /mqtt" + httpHost +
			"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")},
		"not reading its deliveries": {"amqp", 2 * time.Minute, overAMQP(func(m *mute, channel *rabbit.Channel) {
			queue, err := channel.QueueDeclare("", false, false, true, false, nil)
			if err == nil {
				_, err = channel.Consume(queue.Name, "", true, false, false, false, nil)
			}
			close(m.deaf)
			if err := errors.Join(err, channel.Publish("", queue.Name, false, false, rabbit.Publishing{Body: make([]byte, 50_000)})); err != nil {
				t.Error(err)
			}
		})},
		"stopping within a large message": {"amqp", 2 * time.Minute, overAMQP(func(m *mute, channel *rabbit.Channel) {
			m.maxBytes = 200_000
			_ = channel.Publish("", "q", false, false, rabbit.Publishing{Body: bytes.Repeat([]byte{1}, 900_000)})
		})},
	} {
		synctest.Test(t, func(t *testing.T) {
			listeners := map[string]*pipeListener{}
			n, err := node.Start(node.Config{
				Dir: t.TempDir(), Standalone: true, AMQP: "amqp", MQTT: "mqtt", STOMP: "stomp", HTTP: "http",
				Network: node.Network{Listen: func(address string) (net.Listener, error) {
					listeners[address] = &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
					return listeners[address], nil
				}},
			})
			check(t, err)
			near, far := net.Pipe()
			served := &loopbackPipe{Conn: far, closed: make(chan struct{})}
			listeners[c.listener].accepted <- served
			var client sync.WaitGroup
			client.Go(func() { c.act(&mute{Conn: near, deaf: make(chan struct{}), maxBytes: 1 << 30, hungUp: served.closed}) })
			select {
			case <-served.closed:
			case <-time.After(c.within + 15*time.Second): // it may be given time to hear why
				t.Errorf("a client that is %s is still connected", name)
			}
			check(t, errors.Join(near.Close(), n.Close()))
			client.Wait()
			time.Sleep(time.Minute)
		})
	}
}
