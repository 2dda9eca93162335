package mesh

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
	"github.com/ferrymq/ferry/topology"
)

// The states of a site.
const (
	// Alive means that a working path leads to the site.
	Alive = "alive"
	// Unreachable means that none does.
	Unreachable = "unreachable"
	// Left means that it shut down in good order.
	Left = "left"
	// Unknown means that nothing has been heard of it since this site
	// started, or that the topology declares no path to it.
	Unknown = "unknown"
	// NotInstalled means that the site has never joined, as far as any site that this one has met knows.
	NotInstalled = "not installed"
)

// The codes of the problems that a mesh reports.
const (
	TopologySuperseded = "topology-superseded"
	TopologyUnreadable = "topology-unreadable"
	AwaitingApply      = "awaiting-apply"
	SiteRetired        = "site-retired"
	SiteCloned         = "site-cloned"
	SiteRevoked        = "site-revoked"
	RekeyUnfinished    = "rekey-unfinished"
	ClockSkew          = "clock-skew"
	TCPFallback        = "tcp-fallback"
	TCPUnavailable     = "tcp-unavailable"
)

// Status is the network as one site sees it.
type Status struct {
	Sites    []SiteState
	Links    []LinkState
	Problems []Problem
}

// SiteState describes one declared site, which may be this one.
type SiteState struct {
	Name, State, Address string
	// TopologyVersion is the last that the site was known to hold, or 0.
	TopologyVersion uint64
	TopologyHash    string
}

// LinkState describes one of this site's declared links.
type LinkState struct {
	Peer string
	Up   bool
	// Transport is "quic" or "tcp" while the link is up.
	Transport string
	// Since is when the link last came up or went down.
	Since                    time.Time
	RTT                      time.Duration
	SentBytes, ReceivedBytes int64
	// Drops counts the times it went down.
	Drops int
	// LastError says why the link is down.
	LastError string
}

// Problem is something that needs the operator.
type Problem struct {
	Code, Site, Message string
	Name                string // of the topology version that it concerns
}

// Status reports what this site knows now. It never waits for the network.
func (m *Mesh) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.versions.Current().Topology
	status := Status{Problems: m.ownProblemsLocked()}
	left := m.table.Left(func(origin string) bool { return origin == m.self || m.routes[origin].Live })
	for _, site := range t.Sites() {
		// A site among relays publishes no record, so the goodbyes that it has heard are not in the table.
		p := m.peers[site.Name]
		status.Sites = append(status.Sites, m.siteStateLocked(site.Name, left[site.Name] || p != nil && p.left))
		status.Problems = append(status.Problems, p.problems()...)
		status.Problems = append(status.Problems, m.keyProblemsLocked(site)...)
		status.Problems = append(status.Problems, m.admissionProblemsLocked(site.Name)...)
		status.Problems = append(status.Problems, m.skewProblemsLocked(p)...)
	}
	status.Problems = append(status.Problems, m.sealedProblemsLocked()...)
	links := t.Links(m.self)
	status.Problems = append(status.Problems, m.transportProblemsLocked(links)...)
	for _, link := range links {
		status.Links = append(status.Links, m.linkStateLocked(m.peerLocked(link.Peer)))
	}
	return status
}

func (m *Mesh) siteStateLocked(name string, left bool) SiteState {
	state := SiteState{Name: name, Address: m.directory.Address(m.versions.Latest().Topology, name)}
	version, heard := m.directory.Version(name)
	if link := m.peers[name].link(); link != nil {
		version = link.session.theirs.Version
	}
	switch {
	case name == m.self:
		state.State, state.Address, version = Alive, m.ownAddress(), m.versions.Current().Ref()
	case m.routes[name].Live:
		state.State = Alive
	case left:
		state.State = Left
	case heard && m.routes[name].Cost > 0:
		state.State = Unreachable
	case m.neverJoinedLocked(name):
		state.State = NotInstalled
	default:
		state.State = Unknown
	}
	state.TopologyVersion, state.TopologyHash = version.Number, version.Hash
	return state
}

// neverJoinedLocked is false where this site cannot tell: for a site that no path is declared to, for one
// that something answers for, and for every site while this one only dials out and has yet to get through.
func (m *Mesh) neverJoinedLocked(name string) bool {
	route, routed := m.routes[name]
	p := m.peers[name]
	inTheDark := routed && route.Cost == 0 || p != nil && p.refused || m.directory.Alone() && m.ownAddress() == ""
	return !m.directory.Installed(name) && !inTheDark
}

func (m *Mesh) linkStateLocked(p *peer) LinkState {
	state := LinkState{
		Peer: p.name, Up: p.link() != nil, Since: p.since, Drops: p.drops,
		SentBytes: p.sentBytes, ReceivedBytes: p.receivedBytes, LastError: p.lastError,
	}
	if p.session != nil {
		stats := p.session.conn.Stats()
		state.RTT = stats.RTT
		state.SentBytes += stats.SentBytes
		state.ReceivedBytes += stats.ReceivedBytes
	}
	if state.Up {
		state.Transport = dial.TransportName(p.session.conn.OverTCP())
	}
	if !state.Up && state.LastError == "" && len(m.addressesOfLocked(p.name)) == 0 {
		state.LastError = "the site has no address, and has not dialled in"
	}
	return state
}

func (m *Mesh) ownProblemsLocked() (problems []Problem) {
	report := func(code, format string, args ...any) {
		problems = append(problems, Problem{Code: code, Site: m.self, Message: fmt.Sprintf(format, args...)})
	}
	if current := m.versions.Current(); current.Provisional() {
		report(AwaitingApply, "site %s runs alone, waiting for `ferry apply` of a topology that lists it", m.self)
	} else if current != m.versions.Latest() && !m.versions.Revoked(m.config.Site.Key()) {
		report(SiteRetired, "topology version %d no longer lists site %s, which runs alone on version %d; apply a topology that lists it to bring it back",
			m.versions.Latest().Number, m.self, current.Number)
	}
	for _, lost := range m.versions.Lost() {
		report(TopologySuperseded, "topology version %s lost to version %s, which was made without it; apply a file that holds the changes you want from both",
			lost, m.versions.Latest().Ref())
		problems[len(problems)-1].Name = lost.String()
	}
	if m.versions.Unreadable() != nil {
		report(TopologyUnreadable, "site %s cannot read topology version %s: %s; upgrade Ferry there, or apply a topology that it can read",
			m.self, m.versions.Unreadable().Ref, m.versions.Unreadable().Cause)
	}
	return problems
}

func (p *peer) problems() (problems []Problem) {
	if p == nil {
		return nil
	}
	if p.cloned() {
		problems = append(problems, Problem{Code: SiteCloned, Site: p.name,
			Message: fmt.Sprintf("two nodes are running as site %s; stop one of them", p.name)})
	}
	if p.session != nil && p.session.theirs.Unreadable != (identity.Ref{}) {
		problems = append(problems, Problem{Code: TopologyUnreadable, Site: p.name,
			Message: fmt.Sprintf("site %s cannot read topology version %d; upgrade Ferry there, or roll back", p.name, p.session.theirs.Unreadable.Number)})
	}
	return problems
}

func (m *Mesh) transportProblemsLocked(links []topology.Link) (problems []Problem) {
	needsPort := false
	for _, link := range links {
		needsPort = needsPort || dial.Allows(link, true)
		if up := m.peers[link.Peer].link(); up != nil && up.session.conn.OverTCP() && link.Transport == "" {
			problems = append(problems, Problem{Code: TCPFallback, Site: link.Peer, Message: fmt.Sprintf(
				`the link to %s runs over TCP because UDP did not get through, and returns to QUIC when it does; open the UDP port, or give the link transport = "tcp"`, link.Peer)})
		}
	}
	if needsPort && m.listenError != nil {
		problems = append(problems, Problem{Code: TCPUnavailable, Site: m.self, Message: fmt.Sprintf(
			"other sites cannot reach %s over TCP: %v; free that port, or listen on another", m.self, m.listenError)})
	}
	return problems
}

func (m *Mesh) keyProblemsLocked(declared topology.Site) []Problem {
	site := declared.Name
	switch usable := len(m.versions.Keyring().KeysOf(site)); {
	case usable == 0 && slices.ContainsFunc(m.versions.Latest().KeysOf(site), m.versions.Revoked):
		return []Problem{{Code: SiteRevoked, Site: site,
			Message: fmt.Sprintf("the key of site %s is revoked, and messages for it wait; give it a new key with `ferry invite %s` or `ferry rekey`, or remove it from the topology", site, site)}}
	case usable > max(1, len(declared.Replicas)):
		return []Problem{{Code: RekeyUnfinished, Site: site,
			Message: fmt.Sprintf("the old key of site %s still serves; once it runs on the new one, end that with `ferry rekey %s --finish`", site, site)}}
	}
	return nil
}
