package transport

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"net"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// A dial probe asks "are you there?" in 26 bytes, where a QUIC dial takes several
// thousand and a key exchange. The answer is no larger, and proves nothing: it
// only says that a dial is worth trying.
//
//	kind (1) | tag of the site probed (8) | prober (8) | address slot (1) | revision (8)
const (
	probeBytes = 26

	// QUIC leaves alone packets whose two highest bits are clear.
	probeKind  byte = 0x11
	answerKind byte = 0x12

	maxProbedAddresses = 32

	// The answer repeats the prober's eight bytes, whose low bits say when the probe left. They wrap after eleven minutes.
	stampMask = 1<<16 - 1
	stampUnit = 10 * time.Millisecond
)

// tag keeps a site from answering probes meant for another site or network.
type tag [8]byte

func tagOf(site *identity.Site, name string) tag {
	sum := sha256.Sum256(slices.Concat([]byte("ferry knock\n"), site.Founder(), []byte(name)))
	return tag(sum[:8])
}

// Answer is a site's reply to a probe.
type Answer struct {
	Peer    string
	Address net.Addr
	// Revision changes whenever the site has something new to tell.
	Revision uint64
	// RTT is how long ago the probe was sent, to a hundredth of a second.
	RTT time.Duration
}

// Prober sends dial probes to one site, and receives their answers.
type Prober struct {
	endpoint *Endpoint
	peer     string
	id       uint64
	opened   time.Time
	tag      tag
	answers  chan<- Answer

	// Guarded by the endpoint's mutex.
	addresses []net.Addr
	nextSlot  int
}

// Random returns an unpredictable number that is never 0.
func Random() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	return binary.BigEndian.Uint64(random[:]) | 1
}

// SetRevision sets what this site's answers carry.
func (e *Endpoint) SetRevision(revision uint64) { e.revision.Store(revision) }

// Prober prepares to probe a site. Answers are dropped if the channel is full.
func (e *Endpoint) Prober(peer string, answers chan<- Answer) *Prober {
	d := &Prober{endpoint: e, peer: peer, id: Random() &^ stampMask, opened: time.Now(), tag: tagOf(e.site, peer), answers: answers}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.probers[d.id] = d
	return d
}

// Close ignores any later answer.
func (d *Prober) Close() {
	d.endpoint.mu.Lock()
	defer d.endpoint.mu.Unlock()
	delete(d.endpoint.probers, d.id)
}

// Probe sends one packet. It goes round quic-go, so that the caller sees why this machine cannot send.
func (d *Prober) Probe(address net.Addr) error {
	packet := make([]byte, probeBytes)
	packet[0] = probeKind
	copy(packet[1:], d.tag[:])
	binary.BigEndian.PutUint64(packet[9:], d.id|d.stamp())
	packet[17] = byte(d.slot(address))
	_, err := d.endpoint.socket.WriteTo(packet, address)
	return err
}

func (d *Prober) stamp() uint64 { return uint64(time.Since(d.opened)/stampUnit) & stampMask }

// slot numbers an address, because an answer may come from a different one.
func (d *Prober) slot(address net.Addr) int {
	d.endpoint.mu.Lock()
	defer d.endpoint.mu.Unlock()
	if slot := slices.IndexFunc(d.addresses, func(known net.Addr) bool { return sameAddress(known, address) }); slot >= 0 {
		return slot
	}
	slot := d.nextSlot
	d.nextSlot = (slot + 1) % maxProbedAddresses
	if slot == len(d.addresses) {
		d.addresses = append(d.addresses, nil)
	}
	d.addresses[slot] = address
	return slot
}

func sameAddress(a, b net.Addr) bool {
	first, firstIsUDP := a.(*net.UDPAddr)
	second, secondIsUDP := b.(*net.UDPAddr)
	if firstIsUDP && secondIsUDP {
		return first.AddrPort() == second.AddrPort()
	}
	return a.String() == b.String()
}

// serveProbes answers probes and passes on answers until the transport closes.
func (e *Endpoint) serveProbes() {
	buffer := make([]byte, probeBytes) // a later release may append fields
	for {
		n, from, err := e.transport.ReadNonQUICPacket(context.Background(), buffer)
		switch {
		case err != nil:
			return
		case n < probeBytes:
		case buffer[0] == probeKind && tag(buffer[1:9]) == e.ownTag:
			answer := slices.Clone(buffer)
			answer[0] = answerKind
			binary.BigEndian.PutUint64(answer[18:], e.revision.Load())
			_, _ = e.transport.WriteTo(answer, from) // the peer will probe again
		case buffer[0] == answerKind:
			e.passAnswer(buffer)
		}
	}
}

func (e *Endpoint) passAnswer(packet []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	prober := binary.BigEndian.Uint64(packet[9:])
	d, slot := e.probers[prober&^stampMask], int(packet[17])
	if d == nil || slot >= len(d.addresses) {
		return
	}
	rtt := time.Duration((d.stamp()-prober)&stampMask) * stampUnit
	select {
	case d.answers <- Answer{Peer: d.peer, Address: d.addresses[slot], Revision: binary.BigEndian.Uint64(packet[18:]), RTT: rtt}:
	default:
	}
}
