package transport

import (
	"net"
	"sync"
)

// Handlers take what a peer sends outside the three standing streams.
type Handlers struct {
	// GossipPacket must not block.
	GossipPacket func(packet []byte)
	// GossipStream runs in a goroutine of its own and must close the stream.
	GossipStream func(stream net.Conn)
}

// Serve runs the connection until it ends, and closes it if the peer falls silent.
func (c *Conn) Serve(handlers Handlers) {
	var running sync.WaitGroup
	running.Go(func() { c.receiveDatagrams(handlers.GossipPacket) })
	running.Go(func() { c.acceptGossip(&running, handlers.GossipStream) })
	c.Watch()
	running.Wait()
}

// Watch is the part of Serve that notices silence, for use before there are handlers. Only the first call counts.
func (c *Conn) Watch() {
	if c.watched.Swap(true) {
		return
	}
	var sending sync.WaitGroup
	sending.Go(c.sendDatagrams)
	c.watch()
	sending.Wait()
}

// sendDatagrams absorbs the blocking of a congested connection.
func (c *Conn) sendDatagrams() {
	done := c.Context().Done()
	for {
		select {
		case datagram := <-c.outbox:
			_ = c.carrier.SendDatagram(datagram) // a datagram may be lost anyway
		case <-done:
			return
		}
	}
}

func (c *Conn) receiveDatagrams(handle func([]byte)) {
	for {
		datagram, err := c.carrier.ReceiveDatagram(c.Context())
		if err != nil {
			return
		}
		if len(datagram) == 0 {
			continue
		}
		switch datagram[0] {
		case gossipDatagram:
			handle(datagram[1:])
		case askTallyDatagram, tallyDatagram:
			c.handleTally(datagram)
		}
	}
}

func (c *Conn) acceptGossip(running *sync.WaitGroup, handle func(net.Conn)) {
	for {
		stream, err := c.carrier.accept(c.Context())
		if err != nil {
			return
		}
		running.Go(func() {
			if purpose, err := readPurpose(stream); err != nil || purpose != gossipStream {
				_ = stream.Close() // perhaps a kind that a later release has added
				return
			}
			handle(stream)
		})
	}
}
