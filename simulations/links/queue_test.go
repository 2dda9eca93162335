package links

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// heldConn hands over nothing that arrives before until, as TCP does behind a lost segment.
type heldConn struct {
	net.Conn
	until *atomic.Pointer[time.Time]
}

func (c heldConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if until := c.until.Load(); until != nil {
		time.Sleep(time.Until(*until))
	}
	return n, err
}

// The repair of one loss on the way back waits behind the queue that the sender has only just filled.
func TestTCPSenderThatHearsNothingTrustsItsDrainingSocket(t *testing.T) {
	simulate(t, pair("transport = 'tcp'"), func(f *fleet) {
		var until atomic.Pointer[time.Time]
		network := &f.sites["edge"].config.Network
		dial := network.DialLink
		network.DialLink = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			return heldConn{conn, &until}, err
		}
		f.change(func(c *wan.Conditions) { c.RTT, c.BitsPerSecond, c.Queue = 700*time.Millisecond, 64_000, 5*time.Second })
		f.start()
		time.Sleep(time.Minute)
		until.Store(new(time.Now().Add(15 * time.Second)))
		f.flow("edge", "hub").cross(30, 10_000, 2*time.Minute)
		if link := f.link("edge"); link.Drops > 0 {
			f.Errorf("%+v", link)
		}
	})
}
