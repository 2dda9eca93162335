// Package wan emulates a wide-area packet network in memory.
//
// For UDP it starts no goroutine and allocates nothing per packet: the sender works out
// when a packet will arrive and files it with the receiving socket, whose reader
// sleeps on one timer. TCP is packets on the same paths.
package wan

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Network joins hosts. It is safe for concurrent use.
type Network struct {
	start time.Time

	mu         sync.Mutex // guards the hosts, paths and sockets too
	random     *rand.Rand
	hosts      []*Host
	byAddress  map[string]*Host
	rules      []*Rule
	generation int // grows when rules change, which outdates each path's conditions
	serial     uint64
	spare      [][]byte
}

// New returns an empty network whose chance events follow from the seed.
func New(seed uint64) *Network {
	return &Network{
		start:      time.Now(),
		random:     rand.New(rand.NewPCG(seed, 0x77616e)),
		byAddress:  map[string]*Host{},
		generation: 1,
	}
}

// AddHost adds a machine to the site of that name. Its address may be empty. With a natTimeout above zero it
// hears only from hosts that it has sent to within that time.
func (n *Network) AddHost(name, address string, natTimeout time.Duration) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	number := len(n.hosts) + 1
	host := &Host{network: n, name: name, natTimeout: natTimeout, paths: map[*Host]*path{}}
	host.address = &net.UDPAddr{IP: net.IP{10, byte(number >> 16), byte(number >> 8), byte(number)}, Port: listenPort}
	n.hosts = append(n.hosts, host)
	if address != "" {
		n.byAddress[address] = host
	}
	return host
}

// Add puts a rule in force until the returned function is called.
func (n *Network) Add(rule Rule) (remove func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, &rule)
	n.generation++
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(n.rules, func(other *Rule) bool { return other == &rule })
		n.generation++
	}
}

// Conditions returns what a packet from one site to another meets now.
func (n *Network) Conditions(from, to string) Conditions {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.conditions(from, to)
}

func (n *Network) conditions(from, to string) Conditions {
	conditions := defaultConditions
	for _, rule := range n.rules {
		if rule.hosts == nil && rule.Applies(from, to) {
			rule.Change(&conditions)
		}
	}
	return conditions
}

func (n *Network) between(from, to *Host) Conditions {
	conditions := localConditions
	if !from.SameSite(to) {
		conditions = n.conditions(from.name, to.name)
	}
	for _, rule := range n.rules {
		if rule.hosts != nil && rule.hosts(from, to) {
			rule.Change(&conditions)
		}
	}
	return conditions
}

// Resolve is the network's name service. It knows the addresses given to
// AddHost and the emulated addresses themselves, and asks nobody else.
func (n *Network) Resolve(_ context.Context, hostPort string) ([]net.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if host, ok := n.byAddress[hostPort]; ok {
		return []net.Addr{host.address}, nil
	}
	if literal, err := netip.ParseAddrPort(hostPort); err == nil {
		if address := net.UDPAddrFromAddrPort(literal); n.hostAt(address.IP) != nil {
			return []net.Addr{address}, nil
		}
	}
	return nil, fmt.Errorf("no simulated site has the address %q", hostPort)
}

func (n *Network) hostAt(ip net.IP) *Host {
	ip = ip.To4()
	if ip == nil || ip[0] != 10 {
		return nil
	}
	number := int(ip[1])<<16 | int(ip[2])<<8 | int(ip[3])
	if number < 1 || number > len(n.hosts) {
		return nil
	}
	return n.hosts[number-1]
}

// Direction names the sender and the receiver of packets.
type Direction struct{ From, To string }

// Traffic returns the bytes sent so far in each direction between sites, with IP, UDP and TCP
// headers, whether or not they arrived.
func (n *Network) Traffic() map[Direction]int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	traffic := map[Direction]int64{}
	for _, host := range n.hosts {
		for peer, path := range host.paths {
			if !host.SameSite(peer) {
				traffic[Direction{host.name, peer.name}] += path.sentBytes
			}
		}
	}
	return traffic
}
