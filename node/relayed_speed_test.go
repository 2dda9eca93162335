//go:build unix

package node

import (
	"fmt"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// BenchmarkRelayed gives the time, and the CPU time of all three sites, for one message that crosses a relay.
func BenchmarkRelayed(b *testing.B) {
	for _, size := range []int{256, 1024, 16 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r := &scaleRig{b: b, delivered: make(chan int), body: make([]byte, size)}
			b.Cleanup(r.consuming.Wait)
			from, to := r.relayed()
			r.consume(to, "q")
			session := r.connect(from).NewChannel(1)
			for range 32 << 20 / size {
				r.add(session, "reading", nil)
			}
			r.play() // the first round waits for the links
			messages, began := 0, r.cpuTime()
			for b.Loop() {
				messages += r.play()
			}
			b.ReportMetric(float64(r.cpuTime()-began)/float64(messages), "cpu-ns/op")
			b.ReportMetric(float64(b.Elapsed())/float64(messages), "ns/op")
		})
	}
}

func (r *scaleRig) cpuTime() time.Duration {
	var usage syscall.Rusage
	r.check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// relayed runs two sites that reach each other only through a third, over loopback.
func (r *scaleRig) relayed() (from, to *Node) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	r.check(err)
	r.check(socket.Close())
	network, problems := topology.Parse("relayed.toml", fmt.Appendf(nil, `network = "relayed"
		site = { relay = { address = "%v" }, from = {}, to = {} }
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "q", at = "to", bind = [{ exchange = "x" }] }]
		federation = [{ exchange = "x", from = "from", to = "to" }]`, socket.LocalAddr()))
	if network == nil {
		r.b.Fatal(problems)
	}
	dir := r.b.TempDir()
	_, err = federation.Init(network, dir)
	r.check(err)
	r.start(Config{Dir: filepath.Join(dir, "relay")})
	return r.start(Config{Dir: filepath.Join(dir, "from"), Listen: "127.0.0.1:0"}), r.start(Config{Dir: filepath.Join(dir, "to"), Listen: "127.0.0.1:0"})
}
