package main

import (
	"errors"
	"log/slog"
	"net"
	"os"
)

// notifyReady tells systemd, if it started this process, that clients are served. See sd_notify(3).
func notifyReady(logger *slog.Logger) {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return
	}
	socket, err := net.Dial("unixgram", address)
	if err == nil {
		_, err = socket.Write([]byte("READY=1"))
		err = errors.Join(err, socket.Close())
	}
	if err != nil {
		logger.Warn("cannot tell the service manager that this node is ready", "error", err)
	}
}
