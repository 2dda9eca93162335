package node

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10"
	"github.com/ferrymq/ferry/node/internal/frontend/stomp"
	"github.com/ferrymq/ferry/node/internal/frontend/websocket"
	"github.com/ferrymq/ferry/node/internal/gateway"
)

// frontEnd serves one protocol. Serve returns at once, and closing it closes its listeners.
type frontEnd interface {
	Serve(net.Listener)
	ServeConn(net.Conn)
	CloseBecause(reason string) error
}

// protocol is a client listener and its TLS counterpart, whose setting has an "s" added and is off by default.
type protocol struct {
	name, defaultAddress  string
	address, tlsAddress   *string // as configured
	bound, tlsBound       *string
	start                 func(*service) frontEnd
	webSocketSubprotocols []string // in order of preference
}

// protocols lists the front ends. HTTP has no start, because it comes last and carries the others' WebSockets.
func protocols(c *Config, l *Listeners) []protocol {
	return []protocol{
		{"amqp", defaultAMQP, &c.AMQP, &c.AMQPS, &l.AMQP, &l.AMQPS, (*service).newAMQP, nil},
		{"mqtt", "off", &c.MQTT, &c.MQTTS, &l.MQTT, &l.MQTTS, (*service).newMQTT, []string{"mqtt", "mqttv3.1"}},
		{"stomp", "off", &c.STOMP, &c.STOMPS, &l.STOMP, &l.STOMPS, (*service).newSTOMP, []string{"v12.stomp", "v11.stomp", "v10.stomp"}},
		{"http", defaultHTTP, &c.HTTP, &c.HTTPS, &l.HTTP, &l.HTTPS, nil, nil},
	}
}

func (n *service) newAMQP() frontEnd {
	sibling := amqp10.New(n.gate, amqp10.Options{Logger: n.config.Logger, Version: Version, Clock: n.config.Clock})
	return amqp091.New(n.gate, amqp091.Options{Logger: n.config.Logger, Version: Version, Sibling: sibling})
}

func (n *service) newSTOMP() frontEnd {
	return stomp.New(n.gate, stomp.Options{Logger: n.config.Logger, Version: Version, Failover: n.directory.Failover})
}

// endpoint is one of a protocol's two listeners.
type endpoint struct {
	setting, defaultAddress string
	address, bound          *string
	secure                  bool
}

func (p protocol) endpoints() []endpoint {
	return []endpoint{{p.name, p.defaultAddress, p.address, p.bound, false}, {p.name + "s", "off", p.tlsAddress, p.tlsBound, true}}
}

func (e endpoint) wanted() string { return cmp.Or(*e.address, e.defaultAddress) }

func endpoints(c *Config, l *Listeners) (all []endpoint) {
	for _, p := range protocols(c, l) {
		all = append(all, p.endpoints()...)
	}
	return all
}

func listenerSettings() (all []setting) {
	for i, e := range endpoints(new(Config), new(Listeners)) {
		all = append(all, setting{name: e.setting, set: func(c *Config, text string) (mistake, fix string) {
			if _, _, ok := directory.SplitAddress(text); !ok && text != "off" {
				return cannotBe(e.setting, text), `write HOST:PORT or "off"`
			}
			*endpoints(c, new(Listeners))[i].address = text
			return "", ""
		}})
	}
	return all
}

// clientListeners are the open listeners, by protocol.
type clientListeners map[string][]net.Listener

func (all clientListeners) close() {
	for _, listeners := range all {
		for _, listener := range listeners {
			_ = listener.Close()
		}
	}
}

// bindClients opens every client listener or none, and notes their addresses in bound.
func bindClients(c *Config, certificate *auth.Certificate, bound *Listeners) (clientListeners, error) {
	opened := clientListeners{}
	for _, p := range protocols(c, bound) {
		for _, e := range p.endpoints() {
			if e.wanted() == "off" {
				continue
			}
			listener, err := c.Network.Listen(e.wanted())
			if err != nil {
				opened.close()
				return nil, fmt.Errorf(`listen for clients on %s: %w; give %q another HOST:PORT, or "off"`, e.wanted(), err, e.setting)
			}
			if *e.bound = listener.Addr().String(); e.secure {
				listener = tls.NewListener(listener, certificate.Config())
			}
			opened[p.name] = append(opened[p.name], listener)
		}
	}
	return opened, nil
}

// serveClients binds every listener before it serves any, since a client may ask for the status at once.
// A replica's listeners are not its service's, and its gateway brings the connections.
func (n *service) serveClients() (err error) {
	var opened clientListeners
	if n.term == nil {
		if opened, err = bindClients(&n.config, n.certificate, &n.listeners); err != nil {
			return err
		}
		n.onClose(opened.close) // in case a front end stops before it has taken one over
	}
	n.admin = n.newAdmin()
	if n.backend = n.startFrontEnds(opened, n.newHTTPHandler); n.term == nil {
		server := newHTTPServer(n.config.Logger)
		server.Handler, n.closers = n.backend.HTTP, append(n.closers, server.Close)
		for _, listener := range opened["http"] {
			go func() { _ = server.Serve(listener) }() // it ends with Close
		}
	}
	// The broker stops first, so that it does not take the shutdown for consumers leaving auto-delete queues.
	n.onClose(n.broker.Close)
	return nil
}

// startFrontEnds serves each protocol but HTTP on its listeners.
func (n *service) startFrontEnds(opened clientListeners, newHandler func(websocket.Protocols) http.Handler) *gateway.Backend {
	backend := &gateway.Backend{Protocols: map[string]func(net.Conn){}}
	var sockets websocket.Protocols
	for _, p := range protocols(&n.config, &n.listeners) {
		if p.start == nil {
			continue
		}
		server := p.start(n)
		backend.Protocols[p.name] = server.ServeConn
		n.closers = append(n.closers, func() error { return server.CloseBecause(n.farewell) })
		if p.webSocketSubprotocols != nil {
			sockets = append(sockets, websocket.Protocol{Name: p.name, Subprotocols: p.webSocketSubprotocols, Serve: server.ServeConn})
		}
		for _, listener := range opened[p.name] {
			server.Serve(listener)
		}
	}
	backend.HTTP = newHandler(sockets)
	return backend
}
