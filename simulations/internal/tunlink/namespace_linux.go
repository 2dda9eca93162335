package tunlink

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	threadNamespace = "/proc/thread-self/ns/net"
	deviceName      = "wan"
	tcpBufferBytes  = "4096 4194304 33554432"
)

func newNamespace(ownIP, peerIP, congestionControl string) (*Namespace, error) {
	n := &Namespace{}
	err := away(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if n.handle, err = os.Open(threadNamespace); err != nil {
			return err
		}
		if n.device, err = openDevice(); err != nil {
			return err
		}
		return configure(ownIP, peerIP, congestionControl)
	})
	if err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *Namespace) enter(f func() error) error {
	return away(func() error { return unix.Setns(int(n.handle.Fd()), unix.CLONE_NEWNET) }, f)
}

// away calls f on a thread that leave has moved to another namespace, and brings the thread home.
func away(leave, f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err == nil {
		defer home.Close()
		err = leave()
	}
	if err == nil {
		err = f()
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			return err // the thread stays locked, so no other goroutine gets it
		}
	}
	runtime.UnlockOSThread()
	return err
}

func openDevice() (*os.File, error) {
	request, err := unix.NewIfreq(deviceName)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	descriptor, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	if err := unix.IoctlIfreq(descriptor, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(fmt.Errorf("make a TUN device: %w", err), unix.Close(descriptor))
	}
	return os.NewFile(uintptr(descriptor), deviceName), nil
}

// configure changes only the calling thread's namespace. The route chooses the congestion control, because
// a namespace's sysctl accepts only those that the whole machine allows to ordinary users.
func configure(ownIP, peerIP, congestionControl string) error {
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
link set %[1]s mtu %[2]d txqueuelen 10000 up
address add %[3]s/32 dev %[1]s
route add %[4]s/32 dev %[1]s congctl %[5]s
`, deviceName, mtuBytes, ownIP, peerIP, congestionControl))
	if output, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("set up the device and TCP %s with iproute2: %w: %s", congestionControl, err, output)
	}
	for name, value := range map[string]string{
		"tcp_rmem": tcpBufferBytes, "tcp_wmem": tcpBufferBytes, "tcp_slow_start_after_idle": "0", "tcp_no_metrics_save": "1",
	} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}
