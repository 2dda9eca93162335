// Package amqpclient is the AMQP 0-9-1 client behind pub, sub and the demo.
//
// It counts a message as published only once the node confirms it, and acknowledges a message only
// once the caller has handled it. Its errors never repeat a URL, which may hold a password.
package amqpclient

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

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

const (
	// MaxNameBytes is AMQP's limit on names and keys.
	MaxNameBytes = 255
	dialTimeout  = 10 * time.Second
	closeTimeout = 5 * time.Second
)

// Connect logs in at an amqp:// URL, or at the AMQP listener of the node with that HTTP URL.
func Connect(ctx context.Context, target string, login apiclient.Login, vhost string) (*Client, error) {
	if isAMQP(target) {
		parsed, err := url.Parse(target)
		if err != nil {
			return nil, errAMQPURL
		}
		resolved, err := login.Resolve(parsed)
		if err != nil {
			return nil, err
		}
		return dial(target, resolved, vhost)
	}
	api, err := apiclient.New(target, login)
	if err != nil {
		return nil, err
	}
	listener, err := api.AMQPListener(ctx)
	if err != nil {
		return nil, err
	}
	return dial(listener.String(), api.Credentials, vhost)
}

// Dial connects to an amqp:// URL, with no other credentials than those in it.
func Dial(target string) (*Client, error) { return dial(target, apiclient.Credentials{}, "") }

// URL returns an amqp:// URL as it is, or else that of a node's AMQP listener, with the login in it.
func URL(ctx context.Context, target string) (string, error) {
	if isAMQP(target) {
		return target, nil
	}
	api, err := apiclient.New(target, apiclient.Login{})
	if err != nil {
		return "", err
	}
	listener, err := api.AMQPListener(ctx)
	if err != nil {
		return "", err
	}
	if secret := api.Password + api.Token; secret != "" {
		listener.User = url.UserPassword(api.User, secret)
	}
	return listener.String(), nil
}

func isAMQP(target string) bool {
	return strings.HasPrefix(target, "amqp://") || strings.HasPrefix(target, "amqps://")
}

// errAMQPURL replaces the libraries' errors, which would repeat the password.
var errAMQPURL = usage.Errorf("--node is not a valid AMQP URL; write amqp://USER:PASSWORD@HOST:PORT/VHOST")

// mechanisms gives nil for guest, which is the library's default.
func mechanisms(login apiclient.Credentials) []amqp.Authentication {
	switch {
	case login.Password+login.Token != "":
		return []amqp.Authentication{&amqp.PlainAuth{Username: login.User, Password: login.Password + login.Token}}
	case login.HasCertificate():
		return []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	return nil
}

// Client is a connection with one channel.
type Client struct {
	socket     net.Conn
	Connection *amqp.Connection
	Channel    *amqp.Channel
	closed     chan *amqp.Error
}

func dial(target string, login apiclient.Credentials, vhost string) (*Client, error) {
	uri, err := amqp.ParseURI(target)
	if err != nil {
		return nil, errAMQPURL
	}
	c := &Client{}
	c.Connection, err = amqp.DialConfig(target, amqp.Config{Vhost: vhost, SASL: mechanisms(login), TLSClientConfig: login.TLS, Dial: func(network, address string) (_ net.Conn, err error) {
		c.socket, err = amqp.DefaultDial(dialTimeout)(network, address)
		return c.socket, err
	}})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to vhost %q at %s: %w", cmp.Or(vhost, uri.Vhost), net.JoinHostPort(uri.Host, fmt.Sprint(uri.Port)), plainAMQPError(err))
	}
	if c.Channel, err = c.Connection.Channel(); err != nil {
		c.Close()
		return nil, plainAMQPError(err)
	}
	c.closed = c.Channel.NotifyClose(make(chan *amqp.Error, 1))
	return c, nil
}

// Close waits briefly for the node to answer.
func (c *Client) Close() {
	_ = c.Connection.CloseDeadline(time.Now().Add(closeTimeout)) // all that matters was confirmed or acknowledged before
}

// Abort ends every call that is waiting on the node.
func (c *Client) Abort() { c.socket.Close() }

// explain prefers the reason that the channel closed to the error of the call that noticed.
func (c *Client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if c.Channel.IsClosed() {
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
