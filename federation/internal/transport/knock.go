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

// A knock asks "are you there?" in 26 bytes, where a QUIC dial takes several
// thousand and a key exchange. The answer is no larger, and proves nothing: it
// only says that a dial is worth trying.
//
//	kind (1) | tag of the site knocked at (8) | door (8) | address slot (1) | news (8)
const (
	knockBytes = 26

	// QUIC leaves alone packets whose two highest bits are clear.
	knockKind  byte = 0x11
	answerKind byte = 0x12

	maxDoorAddresses = 32

	// The answer repeats the door's eight bytes, whose low bits say when the knock left. They wrap after eleven minutes.
	stampMask = 1<<16 - 1
	stampUnit = 10 * time.Millisecond
)

// tag keeps a site from answering knocks meant for another site or network.
type tag [8]byte

func tagOf(site *identity.Site, name string) tag {
	sum := sha256.Sum256(slices.Concat([]byte("ferry knock\n"), site.Founder(), []byte(name)))
	return tag(sum[:8])
}

// Answer is a site's reply to a knock.
type Answer struct {
	Peer    string
	Address net.Addr
	// News changes whenever the site has something new to tell.
	News uint64
	// RTT is how long ago the knock was sent, to a hundredth of a second.
	RTT time.Duration
}

// Door is where one site is knocked at.
type Door struct {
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

// SetNews sets what this site's answers carry.
func (e *Endpoint) SetNews(news uint64) { e.news.Store(news) }

// Door prepares to knock at a site. Answers are dropped if the channel is full.
func (e *Endpoint) Door(peer string, answers chan<- Answer) *Door {
	d := &Door{endpoint: e, peer: peer, id: Random() &^ stampMask, opened: time.Now(), tag: tagOf(e.site, peer), answers: answers}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.doors[d.id] = d
	return d
}

// Close ignores any later answer.
func (d *Door) Close() {
	d.endpoint.mu.Lock()
	defer d.endpoint.mu.Unlock()
	delete(d.endpoint.doors, d.id)
}

// Knock sends one knock. It goes round quic-go, so that the caller sees why this machine cannot send.
func (d *Door) Knock(address net.Addr) error {
	packet := make([]byte, knockBytes)
	packet[0] = knockKind
	copy(packet[1:], d.tag[:])
	binary.BigEndian.PutUint64(packet[9:], d.id|d.stamp())
	packet[17] = byte(d.slot(address))
	_, err := d.endpoint.socket.WriteTo(packet, address)
	return err
}

func (d *Door) stamp() uint64 { return uint64(time.Since(d.opened)/stampUnit) & stampMask }

// slot numbers an address, because an answer may come from a different one.
func (d *Door) slot(address net.Addr) int {
	d.endpoint.mu.Lock()
	defer d.endpoint.mu.Unlock()
	if slot := slices.IndexFunc(d.addresses, func(known net.Addr) bool { return sameAddress(known, address) }); slot >= 0 {
		return slot
	}
	slot := d.nextSlot
	d.nextSlot = (slot + 1) % maxDoorAddresses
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

// serveKnocks answers knocks and passes on answers until the transport closes.
func (e *Endpoint) serveKnocks() {
	buffer := make([]byte, knockBytes) // a later release may append fields
	for {
		n, from, err := e.transport.ReadNonQUICPacket(context.Background(), buffer)
		switch {
		case err != nil:
			return
		case n < knockBytes:
		case buffer[0] == knockKind && tag(buffer[1:9]) == e.ownTag:
			answer := slices.Clone(buffer)
			answer[0] = answerKind
			binary.BigEndian.PutUint64(answer[18:], e.news.Load())
			_, _ = e.transport.WriteTo(answer, from) // the peer will knock again
		case buffer[0] == answerKind:
			e.passAnswer(buffer)
		}
	}
}

func (e *Endpoint) passAnswer(packet []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	door := binary.BigEndian.Uint64(packet[9:])
	d, slot := e.doors[door&^stampMask], int(packet[17])
	if d == nil || slot >= len(d.addresses) {
		return
	}
	rtt := time.Duration((d.stamp()-door)&stampMask) * stampUnit
	select {
	case d.answers <- Answer{Peer: d.peer, Address: d.addresses[slot], News: binary.BigEndian.Uint64(packet[18:]), RTT: rtt}:
	default:
	}
}
