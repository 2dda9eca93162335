package tunlink

import (
	"context"
	"fmt"
	"net"
	"os"
)

// Namespace is one end of a Link. A nil one stands for the machine's own network.
type Namespace struct {
	handle, device *os.File
}

// Do calls f so that the sockets and processes that f itself makes, on its own goroutine, belong to the namespace.
func (n *Namespace) Do(f func() error) error {
	if n == nil {
		return f()
	}
	return n.enter(f)
}

// Dial connects by TCP from the namespace to a numeric address.
func (n *Namespace) Dial(ctx context.Context, address string) (socket net.Conn, err error) {
	err = n.Do(func() error {
		socket, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return socket, err
}

// Path names the namespace for "nsenter --net=PATH", while this process lives.
func (n *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle.Fd()) }

func (n *Namespace) close() {
	n.device.Close()
	n.handle.Close()
}
