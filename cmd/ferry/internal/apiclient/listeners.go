package apiclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/ferrymq/ferry/node"
)

const (
	startTimeout = 2 * time.Second
	startPoll    = 50 * time.Millisecond
)

// awaitListeners gives a node on this machine a moment to open its port, so that 'ferry run &' needs no pause after it.
func (c *Client) awaitListeners(ctx context.Context) (listeners node.Listeners, err error) {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(startPoll) {
		err = c.Get(ctx, "listeners", nil, &listeners)
		failed, ok := errors.AsType[*net.OpError](err)
		if !ok || failed.Op != "dial" || !isThisMachine(c.Base.Hostname()) || ctx.Err() != nil || time.Now().After(deadline) {
			return listeners, err
		}
	}
}

func isThisMachine(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// AMQPListener asks the node at which URL it takes AMQP clients.
func (c *Client) AMQPListener(ctx context.Context) (*url.URL, error) {
	listeners, err := c.awaitListeners(ctx)
	if err != nil {
		return nil, err
	}
	// Credentials that were sent over TLS must not be sent again in the clear.
	scheme, listening := "amqp", listeners.AMQP
	if c.TLS != nil {
		scheme, listening = "amqps", listeners.AMQPS
	}
	address, err := reachableAddress(listening, c.Base.Hostname())
	if err != nil {
		return nil, fmt.Errorf("the node %w; restart it with --%s HOST:PORT, or give --node an amqp:// URL", err, scheme)
	}
	return &url.URL{Scheme: scheme, Host: address}, nil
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
