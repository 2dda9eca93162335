package wan

// Packets counts the UDP and TCP packets of one direction.
type Packets struct {
	Sent int64
	// Dropped are those that the path did not carry: it was cut, blocked, lossy, full or too narrow for them.
	Dropped int64
}

// Packets returns the counts so far in each direction between sites.
func (n *Network) Packets() map[Direction]Packets {
	n.mu.Lock()
	defer n.mu.Unlock()
	counts := map[Direction]Packets{}
	for _, host := range n.hosts {
		for peer, path := range host.paths {
			if way := (Direction{host.name, peer.name}); !host.SameSite(peer) {
				counts[way] = Packets{counts[way].Sent + path.sentPackets, counts[way].Dropped + path.sentPackets - path.carriedPackets}
			}
		}
	}
	return counts
}
