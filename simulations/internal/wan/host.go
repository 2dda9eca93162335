package wan

import (
	"fmt"
	"net"
	"time"
)

const (
	listenPort   = 7400
	firstNATPort = 20000
	natPorts     = 40000
)

// Host is one of a site's machines. It has at most one open UDP socket and one TCP listener.
type Host struct {
	network    *Network
	name       string // of its site
	address    *net.UDPAddr
	natTimeout time.Duration

	socket   *socket
	listener *listener
	life     int             // grows at each Sever, which orphans the streams made before
	paths    map[*Host]*path // outgoing
	paused   bool
	mappings int
}

// SameSite reports whether two hosts belong to one site.
func (h *Host) SameSite(other *Host) bool { return h.name == other.name }

// ListenPacket opens the host's socket. Every host listens at its own emulated
// address, whatever address it asks for.
func (h *Host) ListenPacket(string) (net.PacketConn, error) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	if h.socket != nil {
		return nil, fmt.Errorf("the socket of %s is already open", h.name)
	}
	h.socket = &socket{host: h, timer: time.NewTimer(0), closed: make(chan struct{})}
	h.unmap()
	return h.socket, nil
}

// Rebind makes the host's NAT forget its UDP mappings, so that its next packets come from new ports.
func (h *Host) Rebind() {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.unmap()
}

func (h *Host) unmap() {
	for _, path := range h.paths {
		path.mapped = nil
	}
}

// Sever detaches the open sockets without telling their owner: nothing more is
// sent or received through them, as when a machine dies.
func (h *Host) Sever() {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.life++
	h.listener = nil
	if h.socket != nil {
		h.socket.inbox = nil
		h.socket = nil
	}
}

// Pause makes the host send nothing and leaves what arrives in its socket's buffer.
func (h *Host) Pause(paused bool) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.paused = paused
	if h.socket != nil {
		h.socket.timer.Reset(0)
	}
}

// source returns the address that a packet sent now along the path comes from.
func (h *Host) source(p *path, now time.Duration) *net.UDPAddr {
	if h.natTimeout == 0 {
		return h.address
	}
	if p.mapped == nil || now-p.lastSent > h.natTimeout {
		p.mapped = &net.UDPAddr{IP: h.address.IP, Port: firstNATPort + h.mappings%natPorts}
		h.mappings++
	}
	p.lastSent = now
	return p.mapped
}

// accepts reports whether a packet from the peer to this port gets in.
func (h *Host) accepts(peer *Host, port int, now time.Duration) bool {
	if h.natTimeout == 0 {
		return port == listenPort
	}
	p := h.paths[peer]
	return p != nil && p.mapped != nil && p.mapped.Port == port && now-p.lastSent <= h.natTimeout
}
