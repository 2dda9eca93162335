package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/ferrymq/ferry/node"
)

const (
	startPatience = 2 * time.Second
	startPoll     = 50 * time.Millisecond
)

// awaitListeners gives a node on this machine a moment to open its port, so that 'ferry run &' needs no pause after it.
func (c *apiClient) awaitListeners(ctx context.Context) (listeners node.Listeners, err error) {
	for deadline := time.Now().Add(startPatience); ; time.Sleep(startPoll) {
		err = c.get(ctx, "listeners", nil, &listeners)
		failed, ok := errors.AsType[*net.OpError](err)
		if !ok || failed.Op != "dial" || !isThisMachine(c.base.Hostname()) || ctx.Err() != nil || time.Now().After(deadline) {
			return listeners, err
		}
	}
}

func isThisMachine(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
