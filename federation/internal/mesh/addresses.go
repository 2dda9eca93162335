package mesh

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/membership"
)

const (
	maxLearnedAddresses = 3
	maxAddressBytes     = 262 // the longest DNS name and a port
)

// addressBook holds the addresses learned for each site, the likeliest first.
// A wrong one costs only a knock, so they need no order in time.
type addressBook map[string][]string

// learn reports whether the book changed. What a site says of itself goes
// first; hearsay never displaces that.
func (b addressBook) learn(site, address, declared string, firstHand bool) bool {
	known := b[site]
	at := slices.Index(known, address)
	if at == 0 || at > 0 && !firstHand || len(known) == 0 && address == declared || !validAddress(address) {
		return false
	}
	known = slices.DeleteFunc(known, func(old string) bool { return old == address })
	known = known[:min(len(known), maxLearnedAddresses-1)]
	if firstHand {
		b[site] = slices.Insert(known, 0, address)
	} else {
		b[site] = append(known, address)
	}
	return true
}

func validAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || len(address) > maxAddressBytes || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' }) {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number != 0
}

// learn needs m.mu. It reports whether the site's likeliest address changed.
func (m *Mesh) learn(name, address string, firstHand bool) bool {
	site, declared := m.latest.Topology.Site(name)
	if !declared || name == m.self {
		return false
	}
	before := m.likeliestAddress(name)
	if !m.addresses.learn(name, address, site.Address, firstHand) {
		return false
	}
	m.unsaved = true
	m.changed.raise()
	if m.likeliestAddress(name) == before {
		return false
	}
	m.log.Info("a site has a new address", "peer", name, "address", address)
	m.spreadNews()
	return true
}

// learnAddresses takes in a peer's announcement. It needs m.mu.
func (m *Mesh) learnAddresses(s *session, linked bool) {
	if site, address := s.conn.Peer, s.theirs.Address; m.learn(site, address, true) && !linked {
		m.running.Go(func() { m.gossip.Vouch(site, address) })
	}
	for site, address := range s.theirs.Moved {
		m.learn(site, address, false)
	}
}

// learnMoves takes a change in what a peer says of others as fresh word, so that it
// floods. An address already in the book is left in its place, which ends the flood.
// It needs m.mu.
func (m *Mesh) learnMoves(before, after map[string]string) {
	for site, address := range after {
		if address != before[site] && !slices.Contains(m.addresses[site], address) && m.peers[site].link() == nil {
			m.learn(site, address, true)
		}
	}
}

func (m *Mesh) onMember(member membership.Member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noteVersion(member.Name, member.Version)
	if m.peers[member.Name].link() == nil { // a link has fresher word
		m.learn(member.Name, member.Address, true)
	}
}

func (m *Mesh) onMoved(site, address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.learn(site, address, false)
}

// moved needs m.mu.
func (m *Mesh) moved() map[string]string {
	moved := map[string]string{}
	for name, known := range m.addresses {
		if site, declared := m.latest.Topology.Site(name); declared && len(known) > 0 && known[0] != site.Address && len(moved) < maxAnnouncedMoves {
			moved[name] = known[0]
		}
	}
	return moved
}

// likeliestAddress needs m.mu.
func (m *Mesh) likeliestAddress(name string) string {
	if known := m.addresses[name]; len(known) > 0 {
		return known[0]
	}
	site, _ := m.latest.Topology.Site(name)
	return site.Address
}

func (m *Mesh) ownAddress() string {
	if m.config.Advertise != "" {
		return m.config.Advertise
	}
	site, _ := m.current.Load().Topology.Site(m.self)
	return site.Address
}

// member needs m.mu.
func (m *Mesh) member() membership.Member {
	return membership.Member{Name: m.self, Address: m.ownAddress(), Version: m.synced.Ref()}
}

// addressesOf lists every place where a site might answer. The previous
// version counts, in case the current one got the address wrong. It needs m.mu.
func (m *Mesh) addressesOf(name string) []string {
	addresses := slices.Clone(m.addresses[name])
	for _, v := range []*identity.Version{m.latest, m.current.Load(), m.previous} {
		if v == nil {
			continue
		}
		if site, _ := v.Topology.Site(name); site.Address != "" && !slices.Contains(addresses, site.Address) {
			addresses = append(addresses, site.Address)
		}
	}
	return addresses
}

// resolve asks the system's resolver.
func resolve(ctx context.Context, hostPort string) ([]net.Addr, error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	addresses := make([]net.Addr, len(ips))
	for i, ip := range ips {
		addresses[i] = net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return addresses, err
}
