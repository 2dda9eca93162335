package node

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10"
	"github.com/ferrymq/ferry/node/internal/frontend/stomp"
	"github.com/ferrymq/ferry/node/internal/frontend/websocket"
)

// frontEnd serves one protocol. Serve returns at once, and Close closes its listeners.
// One that is also served over WebSockets has ServeConn(net.Conn).
type frontEnd interface {
	Serve(net.Listener)
	Close() error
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
		{"mqtt", "off", &c.MQTT, &c.MQTTS, &l.MQTT, &l.MQTTS, (*service).newMQTT, []string{"mqtt"}},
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

// serveClients binds every listener before it serves any, since a client may ask for the status at once.
func (n *service) serveClients() error {
	all := protocols(&n.config, &n.listeners)
	opened := make([][]net.Listener, len(all))
	for i, p := range all {
		for _, e := range p.endpoints() {
			if e.wanted() == "off" {
				continue
			}
			listener, err := n.listen(e)
			if err != nil {
				return err
			}
			opened[i] = append(opened[i], listener)
		}
	}
	n.admin = n.newAdmin()
	var sockets websocket.Protocols
	for i, p := range all {
		var server frontEnd
		if p.start != nil {
			server = p.start(n)
		} else {
			server = n.newHTTP(sockets)
		}
		if overWebSocket, ok := server.(interface{ ServeConn(net.Conn) }); ok && p.webSocketSubprotocols != nil {
			sockets = append(sockets, websocket.Protocol{Name: p.name, Subprotocols: p.webSocketSubprotocols, Serve: overWebSocket.ServeConn})
		}
		n.closers = append(n.closers, server.Close)
		for _, listener := range opened[i] {
			server.Serve(listener)
		}
	}
	// The broker stops first, so that it does not take the shutdown for consumers leaving auto-delete queues.
	n.onClose(n.broker.Close)
	return nil
}

func (n *service) listen(e endpoint) (net.Listener, error) {
	listener, err := n.config.Network.Listen(e.wanted())
	if err != nil {
		return nil, fmt.Errorf(`listen for clients on %s: %w; give %q another HOST:PORT, or "off"`, e.wanted(), err, e.setting)
	}
	n.onClose(func() { _ = listener.Close() }) // in case no front end takes it over
	*e.bound = listener.Addr().String()
	if e.secure {
		return tls.NewListener(listener, n.certificate.Config()), nil
	}
	return listener, nil
}
