package links

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

func TestPacketsThatTheSendersOwnMachineDropsAreOnlyLost(t *testing.T) {
	const windowsNoBuffers = syscall.Errno(10055)
	for _, refusal := range []error{syscall.EPERM, syscall.ENETUNREACH, syscall.ENOBUFS, windowsNoBuffers} {
		simulate(t, pair("transport = 'quic'"), func(f *fleet) {
			f.change(func(c *wan.Conditions) { c.UDPBitsPerSecond, c.SendError = 400_000, refusal })
			f.start()
			f.flow("edge", "hub").cross(50, 4000, time.Minute)
			f.flow("hub", "edge").cross(50, 4000, time.Minute)
			if link := f.link("edge"); link.Drops > 0 {
				f.Errorf("%v: %+v", refusal, link)
			}
		})
	}
}

func TestALinkThatIsDownSaysThatItsOwnMachineCannotSend(t *testing.T) {
	simulate(t, pair(""), func(f *fleet) {
		f.change(func(c *wan.Conditions) { c.Cut, c.SendError = true, syscall.ENETUNREACH })
		f.start()
		time.Sleep(time.Minute)
		if cause := f.link("edge").LastError; !strings.Contains(cause, syscall.ENETUNREACH.Error()) {
			f.Errorf("the cause is %q", cause)
		}
	})
}

func TestVerySlowPathBehindADeepQueueDelivers(t *testing.T) {
	skipIfShort(t)
	const queueBits = 30_000 * 8
	for _, c := range []struct {
		transport     string
		bitsPerSecond int64
		linksWithin   time.Duration
	}{{"auto", 9600, time.Minute}, {"quic", 9600, time.Minute}, {"auto", 4800, 5 * time.Minute}, {"tcp", 4800, time.Minute}} {
		for _, rtt := range []time.Duration{2 * time.Millisecond, 600 * time.Millisecond} {
			simulate(t, pair("transport = '"+c.transport+"'"), func(f *fleet) {
				f.change(func(path *wan.Conditions) {
					path.RTT, path.BitsPerSecond, path.Queue = rtt, c.bitsPerSecond, queueBits*time.Second/time.Duration(c.bitsPerSecond)
				})
				f.start()
				up := f.flow("edge", "hub")
				up.cross(1, 100, c.linksWithin)
				up.cross(100, 1000, 5*time.Minute)
				time.Sleep(40 * time.Minute) // long enough for a link on TCP to think of a trial
				if link := f.link("edge"); link.Drops > 0 {
					f.Errorf("%+v, %s: %+v", c, rtt, link)
				}
			})
		}
	}
}

func TestLinkReturnsToQUICOnceASlowPathIsFast(t *testing.T) {
	simulate(t, pair(""), func(f *fleet) {
		speedUp := f.change(func(c *wan.Conditions) { c.BitsPerSecond, c.BlockUDP = 9600, true })
		f.start()
		f.await(time.Minute, "tcp")
		speedUp()
		f.await(30*time.Minute, "quic")
	})
}

// breakingSocket passes knocks and handshakes. It fails larger packets with an error that ends their connection.
type breakingSocket struct {
	net.PacketConn
	maxBytes int
}

func (s breakingSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	const longHeader = 0x80
	if packet[0]&longHeader == 0 && len(packet) > s.maxBytes {
		return 0, errors.New("a fault that nobody foresaw")
	}
	return s.PacketConn.WriteTo(packet, to)
}

func TestLinkThatKeepsFailingOverQUICForAnyCauseTriesTCP(t *testing.T) {
	const beforeTheHello, atTheFirstMessage = 100, 1100
	for _, broken := range []string{"edge", "hub"} {
		for _, maxBytes := range []int{beforeTheHello, atTheFirstMessage} {
			simulate(t, pair(""), func(f *fleet) {
				s := f.sites[broken]
				s.config.Network.ListenPacket = func(address string) (net.PacketConn, error) {
					socket, err := s.host.ListenPacket(address)
					return breakingSocket{socket, maxBytes}, err
				}
				f.start()
				up, down := f.flow("edge", "hub"), f.flow("hub", "edge")
				down.send(20, 4000)
				up.cross(20, 4000, time.Minute)
				down.receive(down.sent, time.Minute)
				f.await(time.Second, "tcp")
			})
		}
	}
}

func TestPeerThatKeepsCrashingIsNotHeldAgainstQUIC(t *testing.T) {
	simulate(t, pair(""), func(f *fleet) {
		for range 6 {
			f.start()
			f.flow("edge", "hub").cross(1, 100, 3*time.Second)
			f.await(time.Second, "quic")
			time.Sleep(time.Second) // for the receipt, and the consumer's acknowledgement to reach the disk
			f.sites["hub"].crash()
		}
	})
}
