package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
)

const (
	linkPacketBytes = 1200
	// wantedBufferBytes is what the QUIC library asks for.
	wantedBufferBytes = 7 << 20
)

// eachNeighbour judges the neighbours that can be dialled. They are tried once, for all the checks.
func (s *siteState) eachNeighbour(ctx context.Context, judge func(d *Result, r federation.Reach, who string)) (d Result) {
	if s.examiner == nil || s.topologyErr != nil {
		d.add(verdictSkipped, "no neighbour is known")
		return d
	}
	if !s.tried {
		s.reaches, s.socketErr = s.examiner.Reach(ctx)
		s.tried = true
	}
	if s.socketErr != nil {
		d.add(verdictFailed, "no UDP socket can be used: %v; check this user's limits and sandbox", s.socketErr)
		return d
	}
	for _, r := range s.reaches {
		if r.Address != "" {
			judge(&d, r, r.Link.Peer+" at "+r.Address)
		}
	}
	if d.Verdict == "" {
		d.add(verdictSkipped, "no neighbour has an address to dial; run this at a site that dials this one")
	}
	return d
}

func udpWorks(r federation.Reach) bool {
	return r.Lookup == nil && r.Link.Transport != "tcp" && r.QUIC == nil
}

func tcpWorks(r federation.Reach) bool {
	return r.Lookup == nil && r.Link.Transport != "quic" && r.TCP == nil
}

// isStopped reports whether the neighbour's machine answers and its node does not, which is no fault of this site.
func isStopped(r federation.Reach) bool {
	const windowsRefused = syscall.Errno(10061)
	return (errors.Is(r.TCP, syscall.ECONNREFUSED) || errors.Is(r.TCP, windowsRefused)) && (r.Link.Transport == "tcp" || r.Probe != nil && r.QUIC != nil)
}

// warnOrFail is the verdict when one of two alternatives does not work.
func warnOrFail(otherWorks bool) string {
	if otherWorks {
		return verdictWarning
	}
	return verdictFailed
}

func (s *siteState) checkUDP(ctx context.Context, _ string) Result {
	return s.eachNeighbour(ctx, func(d *Result, r federation.Reach, who string) {
		switch {
		case r.Lookup != nil:
			d.add(verdictFailed, "%s cannot be looked up: %v; fix DNS, or the address in the topology", who, r.Lookup)
		case isStopped(r):
			d.add(verdictWarning, "nothing listens for %s; start its node, and run this again", who)
		case r.Link.Transport == "tcp":
			d.add(verdictSkipped, "the link to %s is pinned to TCP", r.Link.Peer)
		case r.Probe != nil && r.QUIC != nil && tcpWorks(r):
			d.add(verdictWarning, "%s: %v, so the link falls back to TCP; let UDP through to that port", who, r.Probe)
		case r.Probe != nil && r.QUIC != nil:
			d.add(verdictFailed, "%s: %v; check that its node runs, and that firewalls pass UDP to that port", who, r.Probe)
		case r.RTT > 0:
			d.add(verdictOK, "%s answers in %s", who, output.Millis(r.RTT.Seconds()*1000))
		default:
			d.add(verdictOK, "%s answers", who)
		}
	})
}

func (s *siteState) checkTCP(ctx context.Context, _ string) Result {
	return s.eachNeighbour(ctx, func(d *Result, r federation.Reach, who string) {
		switch {
		case r.Lookup != nil:
			d.add(verdictSkipped, "%s cannot be looked up", who)
		case isStopped(r):
			d.add(verdictSkipped, "nothing listens for %s", who)
		case r.Link.Transport == "quic":
			d.add(verdictSkipped, "the link to %s is pinned to QUIC", r.Link.Peer)
		case r.TCP != nil:
			d.add(warnOrFail(udpWorks(r)), "%s: %v; the link needs TCP on that port wherever UDP fails, so let it through", who, r.TCP)
		default:
			d.add(verdictOK, "%s takes connections, so the link can fall back", who)
		}
	})
}

func (s *siteState) checkMTU(ctx context.Context, _ string) Result {
	return s.eachNeighbour(ctx, func(d *Result, r federation.Reach, who string) {
		switch {
		case udpWorks(r):
			d.add(verdictOK, "packets of %d bytes, the largest that a link sends, get to %s and back", linkPacketBytes, r.Link.Peer)
		case r.QUIC != nil && r.Probe == nil:
			d.add(warnOrFail(tcpWorks(r)), "%s answers small packets, but a handshake in packets of %d bytes fails: %v; "+
				"raise the MTU of every tunnel on the way to 1280, or see whether a firewall blocks QUIC", who, linkPacketBytes, r.QUIC)
		default:
			d.add(verdictSkipped, "UDP does not reach %s, or is not used", r.Link.Peer)
		}
	})
}

// checkPort tries to listen as a stopped node would. A running one has done so already.
func (s *siteState) checkPort(context.Context, string) (d Result) {
	if s.status != nil {
		d.add(verdictOK, "the node listens for links on %s", s.status.Listeners.Link)
		s.repeatProblems(&d, "tcp-unavailable")
		return d
	}
	if s.examiner == nil || s.running {
		d.add(verdictSkipped, "the port for links is not known, or is the running node's")
		return d
	}
	address := s.config.Listen
	if host, port, err := net.SplitHostPort(cmp.Or(s.config.Advertise, s.replica.Address, s.examiner.Site().Address)); address == "" && err == nil {
		if host != "localhost" && !net.ParseIP(host).IsLoopback() {
			host = ""
		}
		address = net.JoinHostPort(host, port)
	}
	if address == "" {
		d.add(verdictOK, "the site only dials out, and needs no port of its own")
		return d
	}
	if socket, err := net.ListenPacket("udp", address); err != nil {
		d.add(verdictFailed, `%v; stop whatever has that port, or choose another with "listen"`, err)
	} else if socket.Close() == nil {
		d.add(verdictOK, "UDP %s is free", address)
	}
	if listener, err := net.Listen("tcp", address); err != nil {
		d.add(verdictWarning, "%v, so no link could fall back to TCP; stop whatever has that port", err)
	} else if listener.Close() == nil {
		d.add(verdictOK, "TCP %s is free", address)
	}
	return d
}

// repeatProblems adds those of the running node's problems that bear on a check.
func (s *siteState) repeatProblems(d *Result, codes ...string) {
	for _, problem := range s.status.Problems {
		if slices.Contains(codes, string(problem.Code)) {
			d.add(verdictWarning, "%s", strings.TrimSuffix(problem.Message+"; "+problem.Action, "; "))
		}
	}
}

func checkSocketBuffers(context.Context, string) (d Result) {
	for _, name := range []string{"rmem_max", "wmem_max"} {
		text, err := os.ReadFile("/proc/sys/net/core/" + name)
		if err != nil {
			return trySocketBuffers()
		}
		if limit, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); limit < wantedBufferBytes {
			d.add(verdictWarning, "net.core.%s allows %s, so a fast link may lose packets here; run 'sysctl -w net.core.%[1]s=7500000'", name, output.Bytes(limit))
		} else {
			d.add(verdictOK, "net.core.%s allows %s", name, output.Bytes(limit))
		}
	}
	return d
}

// trySocketBuffers is for systems that refuse a size which they do not allow. Linux lowers it without a word.
func trySocketBuffers() Result {
	if runtime.GOOS == "linux" {
		return Result{Verdict: verdictSkipped, Summary: "the limits are hidden in this container; see net.core.rmem_max and wmem_max on its host"}
	}
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		err = errors.Join(socket.SetReadBuffer(wantedBufferBytes), socket.SetWriteBuffer(wantedBufferBytes), socket.Close())
	}
	if err != nil {
		return Result{Verdict: verdictWarning, Summary: fmt.Sprintf("%v, so a fast link may lose packets here; raise the system's limit, kern.ipc.maxsockbuf on macOS", err)}
	}
	return Result{Verdict: verdictOK, Summary: "a socket may buffer " + output.Bytes(wantedBufferBytes)}
}
