package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"
)

const (
	// maxNameBytes is AMQP's limit on names and keys.
	maxNameBytes = 255
	dialTimeout  = 10 * time.Second
	closeTimeout = 5 * time.Second
)

// destination is the flags that pub and sub share.
type destination struct {
	node, vhost, exchange, queue string
	login                        loginOptions
}

func (d *destination) register(command *cobra.Command, exchangeVerb, queueVerb string) {
	flags := command.Flags()
	flags.StringVar(&d.node, "node", "", "the node's HTTP `URL`, or an amqp:// URL"+nodeDefaults)
	d.login.register(command)
	flags.StringVar(&d.vhost, "vhost", "", "`VHOST` (default: the one in an amqp:// URL, or /)")
	flags.StringVar(&d.exchange, "exchange", "", exchangeVerb+" the exchange of this `NAME`")
	flags.StringVar(&d.queue, "queue", "", queueVerb+" the queue of this `NAME`")
}

func (d *destination) check(command *cobra.Command, keys ...string) error {
	switch flags := command.Flags(); {
	case (d.queue != "") == flags.Changed("exchange"):
		return usagef("give either --exchange NAME or --queue NAME")
	case d.queue != "" && flags.Changed("key"):
		return usagef("--key goes with --exchange, not with --queue")
	}
	for _, name := range append([]string{d.vhost, d.exchange, d.queue}, keys...) {
		if len(name) > maxNameBytes {
			return usagef("names and keys hold at most %d bytes, and one has %d", maxNameBytes, len(name))
		}
	}
	return nil
}

// dial connects to an amqp:// URL, or to the AMQP listener that a node names.
func (d *destination) dial(ctx context.Context) (*amqpClient, error) {
	target := nodeURL(d.node)
	if isAMQP(target) {
		parsed, err := url.Parse(target)
		if err != nil {
			return nil, errAMQPURL
		}
		login, err := d.login.resolve(parsed)
		if err != nil {
			return nil, err
		}
		return login.dialAMQP(target, d.vhost)
	}
	api, err := newAPIClient(target, d.login)
	if err != nil {
		return nil, err
	}
	listener, err := api.amqpListener(ctx)
	if err != nil {
		return nil, err
	}
	return api.dialAMQP(listener.String(), d.vhost)
}

func isAMQP(target string) bool {
	return strings.HasPrefix(target, "amqp://") || strings.HasPrefix(target, "amqps://")
}

// amqpURL returns an amqp:// URL as it is, or else that of a node's AMQP listener, with the login in it.
func amqpURL(ctx context.Context, flag string) (string, error) {
	target := nodeURL(flag)
	if isAMQP(target) {
		return target, nil
	}
	api, err := newAPIClient(target, loginOptions{})
	if err != nil {
		return "", err
	}
	listener, err := api.amqpListener(ctx)
	if err != nil {
		return "", err
	}
	if secret := api.password + api.token; secret != "" {
		listener.User = url.UserPassword(api.user, secret)
	}
	return listener.String(), nil
}

func (c *apiClient) amqpListener(ctx context.Context) (*url.URL, error) {
	listeners, err := c.awaitListeners(ctx)
	if err != nil {
		return nil, err
	}
	// What was sent over TLS is not sent again without.
	scheme, listening := "amqp", listeners.AMQP
	if c.tls != nil {
		scheme, listening = "amqps", listeners.AMQPS
	}
	address, err := reachableAddress(listening, c.base.Hostname())
	if err != nil {
		return nil, fmt.Errorf("the node %w; restart it with --%s HOST:PORT, or give --node an amqp:// URL", err, scheme)
	}
	return &url.URL{Scheme: scheme, Host: address}, nil
}

// errAMQPURL stands in for the libraries' errors, which would repeat the password.
var errAMQPURL = usagef("--node is not a valid AMQP URL; write amqp://USER:PASSWORD@HOST:PORT/VHOST")

// mechanisms gives nil for guest, which is the library's default.
func (login credentials) mechanisms() []amqp.Authentication {
	switch {
	case login.password+login.token != "":
		return []amqp.Authentication{&amqp.PlainAuth{Username: login.user, Password: login.password + login.token}}
	case login.certified():
		return []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	return nil
}

// reachableAddress turns the address that a node listens on into one to dial from here.
func reachableAddress(listening, nodeHost string) (string, error) {
	host, port, err := net.SplitHostPort(listening)
	if err != nil {
		return "", errors.New("has no AMQP listener")
	}
	ip := net.ParseIP(host)
	switch {
	case host == "" || ip.IsUnspecified():
		host = nodeHost
	case ip.IsLoopback() && !isThisMachine(nodeHost):
		// Dialling it would reach whatever broker runs on this machine instead.
		return "", fmt.Errorf("takes AMQP clients only from its own machine (%s)", listening)
	}
	return net.JoinHostPort(host, port), nil
}

// amqpClient is a connection with one channel.
type amqpClient struct {
	socket     net.Conn
	connection *amqp.Connection
	channel    *amqp.Channel
	closed     chan *amqp.Error
}

func dialAMQP(target, vhost string) (*amqpClient, error) {
	return credentials{}.dialAMQP(target, vhost)
}

func (login credentials) dialAMQP(target, vhost string) (*amqpClient, error) {
	uri, err := amqp.ParseURI(target)
	if err != nil {
		return nil, errAMQPURL
	}
	c := &amqpClient{}
	c.connection, err = amqp.DialConfig(target, amqp.Config{Vhost: vhost, SASL: login.mechanisms(), TLSClientConfig: login.tls, Dial: func(network, address string) (_ net.Conn, err error) {
		c.socket, err = amqp.DefaultDial(dialTimeout)(network, address)
		return c.socket, err
	}})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to vhost %q at %s: %w", cmp.Or(vhost, uri.Vhost), net.JoinHostPort(uri.Host, fmt.Sprint(uri.Port)), plainAMQPError(err))
	}
	if c.channel, err = c.connection.Channel(); err != nil {
		c.close()
		return nil, plainAMQPError(err)
	}
	c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	return c, nil
}

func (c *amqpClient) close() {
	_ = c.connection.CloseDeadline(time.Now().Add(closeTimeout)) // all that matters was confirmed or acknowledged before
}

// abort ends every call that is waiting on the node.
func (c *amqpClient) abort() { c.socket.Close() }

// explain prefers the reason that the channel closed to the error of the call that noticed.
func (c *amqpClient) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if c.channel.IsClosed() {
		if reason := <-c.closed; reason != nil && reason.Server {
			err = reason
		} else {
			return errors.New("the connection to the node was lost")
		}
	}
	return plainAMQPError(err)
}

func plainAMQPError(err error) error {
	if exception, ok := errors.AsType[*amqp.Error](err); ok {
		return errors.New(exception.Reason)
	}
	return err
}
